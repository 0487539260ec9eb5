"""Min-sum on small whole numbers, with a frame in each byte of a SIMD register."""
