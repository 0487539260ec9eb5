"""Bounds and better estimates on models too wide to solve exactly."""
