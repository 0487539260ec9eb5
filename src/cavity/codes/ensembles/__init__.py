"""Random codes, and their thresholds."""
