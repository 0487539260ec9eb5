"""Measuring error rates."""
