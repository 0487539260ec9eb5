"""Decoding frames and syndromes."""
