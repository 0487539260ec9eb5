"""The order in which to eliminate."""
