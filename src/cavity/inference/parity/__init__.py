"""Models of parity checks, whose valid states are an affine space over GF(2)."""
