"""Bounds on ln Z whose cost is linear."""
