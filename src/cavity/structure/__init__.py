"""What follows from a model's graph alone."""
