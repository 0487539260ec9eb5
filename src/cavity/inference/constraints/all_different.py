"""q variables of q states that all differ use every state. A SAT solver takes exponential time to find that out."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from cavity._core.arrays import Indices
from cavity._core.budget import Budget
from cavity.inference import cost_model
from cavity.inference.constraints.formula import Formula
from cavity.structure.graph import FactorGraph

# The clauses are implied by the others, so the search for them may stop at any point.
_MOST_SECONDS = 0.5


def use_every_value(formula: Formula, graph: FactorGraph, budget: Budget) -> None:
    """For each such clique and each state, add the clause that some variable has that state."""
    by_states = defaultdict[int, list[Indices]](list)
    for group in graph.groups:
        if group.arity == 2 and group.shape[0] == (q := group.shape[1]) > 2 and group.log_potentials.min() == -np.inf:
            differ = np.ones(len(group), dtype=np.bool_)
            for state in range(q):
                differ &= group.log_weights(np.full(group.scopes.shape, state)) == -np.inf
            by_states[q].append(group.scopes[differ])
    for q, pairs in by_states.items():
        if cliques := list(_cliques(np.concatenate(pairs), q, budget)):
            firsts = formula.offsets[np.array(cliques)]
            formula.add(formula.literals[firsts[:, None] + np.arange(q)[:, None]].reshape(-1, q))


def _cliques(pairs: Indices, size: int, budget: Budget) -> Iterator[list[int]]:
    """Grow a clique greedily from each pair that is in none so far."""
    allowed, seconds = min(_MOST_SECONDS, budget.seconds_left / 4), cost_model.CLIQUE_PAIR * len(pairs)
    if seconds > allowed:
        return
    neighbours, covered = defaultdict[int, set[int]](set), defaultdict[int, set[int]](set)
    for i, j in (edges := pairs.tolist()):
        neighbours[i].add(j)
        neighbours[j].add(i)
    for i, j in edges:
        if j in covered[i] or seconds > allowed:
            continue
        clique, common = [i, j], neighbours[i] & neighbours[j]
        while len(clique) < size <= len(clique) + len(common):
            clique.append(min(common))
            common &= neighbours[clique[-1]]
        seconds += cost_model.CLIQUE_NEIGHBOUR * len(neighbours[i]) * len(clique)
        if len(clique) == size:
            for member in clique:
                covered[member].update(clique)
            yield clique
    budget.spend(seconds)
