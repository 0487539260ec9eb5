"""Convergent max-product: descent on the dual of the linear relaxation of the best state."""
