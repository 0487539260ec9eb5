"""Formulas of clauses: survey propagation, decimation and a focused walk."""
