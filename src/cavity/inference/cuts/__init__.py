"""Best states by minimum cuts: exact for submodular pairs of bits, and as moves among many labels."""
