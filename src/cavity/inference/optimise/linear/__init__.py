"""Best states of bits under linear constraints: counts, clauses and hard pairs."""
