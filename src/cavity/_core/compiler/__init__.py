"""From a Python function to machine code. Numba's private interfaces are used here and nowhere else."""
