"""Markov chains and annealed populations."""
