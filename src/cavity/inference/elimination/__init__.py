"""Summing variables out one at a time."""
