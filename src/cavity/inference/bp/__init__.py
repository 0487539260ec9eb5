"""Belief propagation on the factor graph itself."""
