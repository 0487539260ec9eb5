"""Quantum codes from their stabilisers."""
