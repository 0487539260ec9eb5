"""Searching for the best state."""
