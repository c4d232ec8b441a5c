"""General-purpose helpers, independent of networks and tables."""
