"""DIMACS formulas."""
