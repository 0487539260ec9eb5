"""BP linearised at a fixed point."""
