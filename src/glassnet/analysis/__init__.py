"""The arrays behind the charts, computed by the same engine that trains the network."""
