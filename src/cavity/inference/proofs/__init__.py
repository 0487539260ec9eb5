"""Proving the best state of a wide model: dual ascent, reductions, and branch and bound, on whole numbers."""
