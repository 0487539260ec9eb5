"""Decoding by minimum-weight matching, for codes whose faults are edges of a graph, or sums of a few edges."""
