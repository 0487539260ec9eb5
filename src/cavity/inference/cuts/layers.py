"""Labels in a line with bonds w |x_i - x_j|, solved exactly as bits (Ishikawa, IEEE PAMI 25, 2003).

Variable i becomes the bits [x_i ≥ 1], [x_i ≥ 2], and so on. A bond is then one Potts bond in each layer of bits. A
chain of tables keeps a variable's bits in order, and gives the weight of the state at which they turn from 1 to 0.
"""

from collections.abc import Iterator

import numpy as np

from cavity._core.arrays import Floats
from cavity._core.budget import Budget
from cavity.factors.block import Block
from cavity.factors.distance import Distance
from cavity.factors.table import Table
from cavity.inference import cost_model
from cavity.inference.cuts.binary import BOND_BYTES, ROUNDING, VARIABLE_BYTES, local_peaks
from cavity.inference.cuts.bonds import Bonds, bonds_of, weigh
from cavity.inference.cuts.submodular import METHOD, minimum_cut
from cavity.inference.incumbent import Incumbent
from cavity.inference.weights import log_prior
from cavity.models.conditions import NO_CONDITIONS
from cavity.structure.graph import FactorGraph


def layered_cut(incumbent: Incumbent, budget: Budget) -> Iterator[None] | None:
    """The steps that find the best state and prove it, or None if there is too little memory.

    It is None too unless all variables have q > 2 states, and all bonds are linear `Distance` bonds with no cap in
    reach and no negative weight.
    """
    graph = incumbent.graph
    if not graph.groups or not all(map(_linear, graph.groups)):
        return None
    q = graph.groups[0].shape[0]
    if q < 3 or (graph.cardinalities != q).any():
        return None
    each_bond = (BOND_BYTES + 200) * q
    bonds = bonds_of(graph, budget, each_bond, each_bond + (VARIABLE_BYTES + 96) * q)
    return None if bonds is None else _solve(incumbent, bonds, q, budget)


def _linear(block: Block) -> bool:
    if type(block) is not Distance:
        return False
    return block.power == 1 and block.cap >= block.shape[0] - 1 and bool((block.weights >= 0).all())


def _solve(incumbent: Incumbent, bonds: Bonds, q: int, budget: Budget) -> Iterator[None]:
    graph, conditions = incumbent.graph, incumbent.conditions
    layers = Incumbent(_layers(graph, conditions.beta, log_prior(graph, conditions).logs.reshape(-1, q)), NO_CONDITIONS)
    budget.spend(cost_model.LAYER_BOND * sum(map(len, layers.graph.groups)))
    yield from minimum_cut(layers, budget) or ()
    if layers.states is None:
        return
    states = layers.states.reshape(-1, q - 1).sum(axis=1, dtype=np.int32)
    weight = weigh(graph, conditions, bonds, states, budget)
    incumbent.offer(states, METHOD, weight.log)
    # The layers' log weights differ from the model's by a constant, and by the rounding of the prior.
    gap = layers.upper - layers.log_weight
    doubt = gap + ROUNDING * (weight.magnitude - layers.log_weight + local_peaks(graph, conditions))
    incumbent.bound(weight.log + doubt, METHOD, doubt if layers.proved else 0.0)


def _layers(graph: FactorGraph, beta: float, prior: Floats) -> FactorGraph:
    size, q = prior.shape
    bits = np.arange(size * (q - 1), dtype=np.int32).reshape(size, q - 1)
    chain = np.zeros((size, q - 2, 4))
    chain[..., 1], chain[..., 2] = -np.inf, prior[:, 1:-1]
    ends = np.zeros((2, size, 2))
    ends[0, :, 0], ends[1, :, 1] = prior[:, 0], prior[:, -1]
    blocks: list[Block] = [
        Table.unchecked(np.stack([bits[:, :-1], bits[:, 1:]], axis=2).reshape(-1, 2), (2, 2), chain.reshape(-1, 4)),
        Table.unchecked(bits[:, [0, -1]].T.reshape(-1, 1), (2,), ends.reshape(-1, 2)),
    ]
    for block in graph.groups:
        steps = beta * block.log_potentials[:, 1]
        tables = np.outer(steps if block.shared else steps.repeat(q - 1), [0, 1, 1, 0])
        blocks.append(Table.unchecked(bits[block.scopes].swapaxes(1, 2).reshape(-1, 2), (2, 2), tables))
    return FactorGraph(np.full(bits.size, 2, dtype=np.int32), blocks)
