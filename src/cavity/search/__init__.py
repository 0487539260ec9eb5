"""The best state that can be found in the time allowed, on models too wide to solve."""
