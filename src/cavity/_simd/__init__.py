"""SIMD values for kernels, and the arithmetics that they can run in."""
