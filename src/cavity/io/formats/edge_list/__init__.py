"""Edge lists of Ising models."""
