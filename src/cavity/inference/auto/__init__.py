"""Choosing a method for each component, and putting their answers together."""
