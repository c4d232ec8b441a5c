"""The definition of a network: its architecture, and each formula with its derivative."""
