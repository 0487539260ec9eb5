"""Exact inference by a junction tree of buckets."""
