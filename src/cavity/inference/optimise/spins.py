"""Models of soft pairs of bits as spin glasses, and their coarser versions in block spins."""

from dataclasses import dataclass

import numpy as np

from cavity._core.arrays import Floats, Indices
from cavity._core.budget import Budget
from cavity.factors.ising import Ising
from cavity.inference.bp.loopy.engine import Problem
from cavity.inference.optimise.landscape import Landscape, energy_table
from cavity.inference.weights import Tempered
from cavity.structure.components import label_components
from cavity.structure.graph import FactorGraph

# Blocks are made of as many parents as still leave this many spins to a block.
_COARSENING = 2.0


def is_spin_glass(land: Landscape) -> bool:
    """Whether all factors are soft and on pairs of bits, whatever their kind."""
    pairs = (np.diff(land.adjacency.edges) == 2).all() and (np.diff(land.offsets) == 2).all()
    return bool(pairs and land.potentials.min(initial=0.0) > -land.penalty)


def couplings_and_fields(land: Landscape) -> tuple[Floats, Floats]:
    """An observed spin's field is infinite."""
    first, second = land.strides.reshape(-1, 2).T
    both_up, up_down, down_up, both_down = (
        land.potentials[land.bases + at] for at in (0, second, first, first + second)
    )
    pulls = ((both_up - both_down)[:, None] + np.outer(up_down - down_up, [1, -1])) / 4
    fields = np.bincount(land.adjacency.variables, pulls.reshape(-1), len(land.offsets) - 1)
    return ((both_up - up_down) + (both_down - down_up)) / 4, fields + (land.prior[::2] - land.prior[1::2]) / 2


@dataclass(frozen=True)
class BlockSpins:
    """State 1 of a block flips all its spins against `reference`."""

    land: Landscape
    blocks: Indices
    reference: Indices

    def expand(self, states: Indices) -> Indices:
        return np.asarray(self.reference ^ states[self.blocks])


def renormalise(land: Landscape, parents: list[Indices], budget: Budget) -> BlockSpins | None:
    """Tie neighbours together whose bond is the same in the first few parents (Houdayer and Martin's genetic
    renormalisation). Each parent is then a state of the blocks, and one move flips a whole cluster."""
    pairs, reference = land.adjacency.variables.reshape(-1, 2), parents[0]
    two_states = np.full(len(reference), 2, dtype=np.int32)
    rigid, labels = np.ones(len(pairs), dtype=np.bool_), None
    for parent in parents[1:]:
        differs = parent != reference
        rigid &= differs[pairs[:, 0]] == differs[pairs[:, 1]]
        finer = label_components(FactorGraph(two_states, [Ising.unchecked(pairs[rigid], (2, 2), np.zeros((1, 2)))]))
        if _COARSENING * np.count_nonzero(finer == np.arange(len(finer))) > len(finer):
            break
        labels = finer
    if labels is None:
        return None
    blocks = (np.cumsum(labels == np.arange(len(labels)), dtype=np.int32) - 1)[labels]
    count, signs, (couplings, fields) = int(blocks.max()) + 1, 1 - 2 * reference, couplings_and_fields(land)
    ends, strengths = merged(blocks[pairs], couplings * signs[pairs[:, 0]] * signs[pairs[:, 1]])
    if not len(ends):
        return None
    pulls = np.bincount(blocks, fields * signs, count).astype(np.float64)
    return BlockSpins(spin_landscape(ends, strengths, pulls, budget), blocks, reference)


def merged(pairs: Indices, couplings: Floats) -> tuple[Indices, Floats]:
    """Add up the bonds between the same two spins. Those that cancel, or join a spin to itself, are dropped."""
    low, high = np.minimum(*pairs.T, dtype=np.int64), np.maximum(*pairs.T)
    between = low != high
    keys, bond_of = np.unique((low << 32 | high)[between], return_inverse=True)
    sums = np.bincount(bond_of, couplings[between], len(keys)).astype(np.float64)
    keys = keys[sums != 0]
    return np.stack([keys >> 32, keys & 0xFFFFFFFF], axis=1).astype(np.int32), sums[sums != 0]


def spin_landscape(pairs: Indices, couplings: Floats, fields: Floats, budget: Budget) -> Landscape:
    graph = FactorGraph(
        np.full(len(fields), 2, np.int32), [Ising.unchecked(pairs, (2, 2), np.outer(couplings, [1.0, -1.0]))]
    )
    prior = np.minimum(np.outer(fields, [2, -2]), 0.0).reshape(-1)
    tempered = Tempered(prior, 0.0, -float(prior.sum(where=prior > -np.inf)), np.zeros(1))
    return energy_table(Problem(graph, 1.0, tempered, budget))
