"""The engines, and the choice among them."""
