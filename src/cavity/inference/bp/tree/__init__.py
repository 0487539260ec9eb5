"""Two exact passes over a forest."""
