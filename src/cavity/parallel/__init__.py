"""Seeded tasks on threads, processes or a cluster, with checkpoints."""
