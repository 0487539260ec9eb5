"""Walking up a rooted forest in logarithmic time."""

from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Floats, Indices, Records
from cavity._core.jit import inline, kernel
from cavity.structure.forest import Forest


class Ancestry(NamedTuple):
    """By variable: its parent, its depth, a farther ancestor, and its place in the factor above it.

    The `jump` pointers are Myers' skew-binary ones: a single pointer each, and any ancestor is O(log n) steps
    away. A root is its own parent. `downward` lists the variables with parents first.
    """

    parent: Indices
    depth: Indices
    jump: Indices
    slot: Indices
    downward: Indices


def trace_ancestry(forest: Forest) -> Ancestry:
    size, roots = forest.layout.graph.size, forest.roots
    itself, zeros = np.arange(size, dtype=np.int32), np.zeros(size, dtype=np.int32)
    ancestry = Ancestry(itself, zeros, itself.copy(), zeros.copy(), np.resize(roots, size))
    _trace(
        forest.layout.groups,
        forest.group_of,
        forest.variables,
        forest.order,
        forest.parent_slot,
        len(roots),
        ancestry,
    )
    return ancestry


def meet(ancestry: Ancestry, gains: Floats, first: Indices, second: Indices) -> tuple[Indices, Indices, Floats]:
    """Climb from each pair of variables until they are one variable, or two with one parent, or two roots.

    Returns where the two climbs stopped, and the product of `gains` over the variables left behind.
    """
    first, second, products = first.copy(), second.copy(), np.ones(len(first))
    _meet(ancestry, gains, first, second, products)
    return first, second, products


def jump_gains(ancestry: Ancestry, gains: Floats) -> Floats:
    """Pair each variable's gain with the product of the gains that its jump passes over, for `meet`."""
    both = np.stack([gains, np.ones_like(gains)], axis=1)
    _multiply_along_jumps(ancestry, both)
    return both


@kernel
def _trace(
    groups: Records,
    group_of: Indices,
    variables: Indices,
    order: Indices,
    parent_slot: Indices,
    listed: int,
    ancestry: Ancestry,
) -> None:
    depth, jump = ancestry.depth, ancestry.jump
    for step in range(len(order) - 1, -1, -1):
        a = order[step]
        group = groups[group_of[a]]
        edge = group.first_edge + (a - group.first_tile) * group.arity
        above = variables[edge + parent_slot[a]]
        even = depth[above] - depth[jump[above]] == depth[jump[above]] - depth[jump[jump[above]]]
        for j in range(group.arity):
            if j != parent_slot[a]:
                i = variables[edge + j]
                ancestry.parent[i], depth[i], ancestry.slot[i] = above, depth[above] + 1, j
                jump[i] = jump[jump[above]] if even else above
                ancestry.downward[listed] = i
                listed += 1


@kernel
def _multiply_along_jumps(ancestry: Ancestry, gains: Floats) -> None:
    for step in range(len(gains)):
        i = ancestry.downward[step]
        above = ancestry.parent[i]
        gains[i, 1] = gains[i, 0]
        if ancestry.jump[i] != above:
            gains[i, 1] *= gains[above, 1] * gains[ancestry.jump[above], 1]


@inline
def _rise(ancestry: Ancestry, gains: Floats, i: int, far: bool) -> tuple[int, float]:
    return (ancestry.jump[i], gains[i, 1]) if far else (ancestry.parent[i], gains[i, 0])


@kernel
def _meet(ancestry: Ancestry, gains: Floats, first: Indices, second: Indices, products: Floats) -> None:
    depth, jump = ancestry.depth, ancestry.jump
    for n in range(len(first)):
        i, j = first[n], second[n]
        while i != j and depth[i] + depth[j] > 0:
            gain_i = gain_j = 1.0
            if depth[i] > depth[j]:
                i, gain_i = _rise(ancestry, gains, i, depth[jump[i]] >= depth[j])
            elif depth[j] > depth[i]:
                j, gain_j = _rise(ancestry, gains, j, depth[jump[j]] >= depth[i])
            elif ancestry.parent[i] == ancestry.parent[j]:
                break
            else:
                far = jump[i] != jump[j]
                (i, gain_i), (j, gain_j) = _rise(ancestry, gains, i, far), _rise(ancestry, gains, j, far)
            products[n] *= gain_i * gain_j
        first[n], second[n] = i, j
