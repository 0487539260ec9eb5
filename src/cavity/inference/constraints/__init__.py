"""Hard constraints as clauses: a complete search by a SAT solver, and exact counts by a model counter."""
