"""The decoder for quantum codes that are not graph-like: many runs of min-sum, whose solutions are recombined."""
