"""Iterating the messages on a graph with loops."""
