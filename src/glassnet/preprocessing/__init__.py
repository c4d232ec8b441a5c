"""From typed columns to network inputs: column selection, encoding, the target and splits."""
