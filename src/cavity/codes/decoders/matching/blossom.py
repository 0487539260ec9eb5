"""Edmonds' blossom algorithm, on the pairs that the defects' balls have found. It grows one alternating tree at a time.

A defect's `radius` is the sum of the dual variables of all regions that hold it, and a blossom's is its own. Radii stay
within the frontiers, so no pair that is still unknown can be violated, and the matching is exactly the lightest.

A region's defects run from `first` through `after` to `last`, and `top` is a defect's outermost region. The children of
a `parent` form an odd cycle by `sibling`, along the halves `link`. Only outermost regions have a true `mate`, the half
that they are matched by. In the tree, `sign` is 1 for those that grow, and -1 for the others, which hang by `stem`.
"""

import numpy as np

from cavity._core.arrays import Records
from cavity._core.jit import as_index, inline
from cavity.codes.decoders.matching.balls import BOUNDARY, FAR, FIRST, FULL, Balls, Lengths, open_balls, reopen, widen
from cavity.codes.decoders.matching.graph import Graph
from cavity.structure.gf2.rows import Places

_TOUCH, _EXPAND, _WIDEN = range(3)


@inline
def match(graph: Graph, lengths: Lengths, balls: Balls, nodes: Places) -> None:
    """Give a `mate` to the defect at each node, unless the balls get full. A matching must exist."""
    regions, end = balls.regions, FIRST + len(nodes)
    open_balls(graph, lengths, balls, nodes)
    _start(regions, balls.halves, end)
    # Blossoms are numbered from `end`. Those that were expanded wait in a list from region 0.
    unused, regions[0].sibling = end, 0
    for u in range(FIRST, end):
        if not regions[regions[u].top].mate:
            unused = _augment_from(graph, lengths, balls, u, end, unused)
            if balls.counts[FULL]:
                return
    for u in range(FIRST, end):
        while regions[u].top != u:
            blossom = as_index(regions[u].top)
            base = _child_at(balls, blossom, regions[blossom].mate)
            _release(regions, base)
            _pair_off(regions, base, base)
            regions[base].mate = regions[blossom].mate


@inline
def _start(regions: Records, halves: Records, end: int) -> None:
    """Each defect goes half way to its nearest neighbour, and those that then touch are matched."""
    for u in range(FIRST, end):
        own = regions[u]
        own.top = own.first = own.last = u
        own.parent = own.mate = own.sign = 0
        radius, h, nearest = FAR, own.halves, np.uint32(0)
        while h:
            share = halves[h].length >> (halves[h].to != BOUNDARY)
            if share < radius:
                radius, nearest = share, h
            h = halves[h].next
        own.radius = min(radius, own.frontier >> (radius == FAR))
        v, length = halves[nearest].to, halves[nearest].length
        if nearest and BOUNDARY < v < u and not regions[v].mate and own.radius + regions[v].radius == length:
            own.mate, regions[v].mate = nearest, nearest ^ 1


@inline
def _augment_from(graph: Graph, lengths: Lengths, balls: Balls, root: int, end: int, unused: int) -> int:
    regions, halves, tree = balls.regions, balls.halves, balls.tree
    size, tree[0], regions[root].sign = 1, root, 1
    while not balls.counts[FULL]:
        step, event, at = _next_event(balls, size, end)
        if step:
            _move(balls, size, end, step)
        if event == _WIDEN:
            _widen_tree(graph, lengths, balls, size)
        elif event == _EXPAND:
            blossom, size = as_index(tree[at]), size - 1
            tree[at] = tree[size]
            size = _expand(balls, blossom, size)
            regions[blossom].sibling, regions[0].sibling = regions[0].sibling, blossom
        else:
            other = _across(balls, at)
            if regions[other].sign:
                blossom = as_index(regions[0].sibling)
                if blossom:
                    regions[0].sibling = regions[blossom].sibling
                else:
                    blossom, unused = unused, unused + 1
                _contract(balls, at, blossom)
                tree[size], size = blossom, size + 1
            elif other == BOUNDARY or not regions[other].mate or halves[regions[other].mate].to == BOUNDARY:
                _augment(balls, at)
                break
            else:
                mate = _across(balls, as_index(regions[other].mate))
                regions[other].sign, regions[other].stem, regions[mate].sign = -1, at ^ 1, 1
                tree[size], tree[size + 1], size = other, mate, size + 2
    for k in range(size):
        regions[tree[k]].sign = 0
    return unused


@inline
def _across(balls: Balls, h: int) -> int:
    return as_index(balls.regions[balls.halves[h].to].top)


@inline
def _next_event(balls: Balls, size: int, end: int) -> tuple[int, int, int]:
    """How far the tree can move, what stops it, and at which half or place in the tree."""
    regions, halves = balls.regions, balls.halves
    step, event, at, room = FAR, _TOUCH, 0, FAR
    for k in range(size - 1, -1, -1):
        r = balls.tree[k]
        if regions[r].sign > 0:
            u = regions[r].first
            while True:
                radius, h = regions[u].radius, regions[u].halves
                room = min(room, regions[u].frontier - radius)
                while h:
                    other = regions[halves[h].to]
                    sign = regions[other.top].sign
                    # Two that both grow meet half way. Lengths are even, so all radii in a tree have one parity.
                    slack = (halves[h].length - radius - other.radius) >> (sign > 0)
                    if (slack < step) & (sign >= 0) & (other.top != r):
                        step, event, at = slack, _TOUCH, as_index(h)
                    h = halves[h].next
                if u == regions[r].last:
                    break
                u = regions[u].after
        elif regions[r].sign < 0 and r >= end and regions[r].radius < step:
            step, event, at = regions[r].radius, _EXPAND, k
        if not step:
            break
    return (room, _WIDEN, 0) if room < step else (step, event, at)


@inline
def _move(balls: Balls, size: int, end: int, step: int) -> None:
    regions = balls.regions
    for k in range(size):
        r = balls.tree[k]
        sign, u = regions[r].sign, regions[r].first
        if r >= end:
            regions[r].radius += sign * step
        while sign:
            regions[u].radius += sign * step
            if u == regions[r].last:
                break
            u = regions[u].after


@inline
def _widen_tree(graph: Graph, lengths: Lengths, balls: Balls, size: int) -> None:
    """Look an eighth further than each growing defect has come, so that this is seldom needed."""
    regions = balls.regions
    for k in range(size):
        r = balls.tree[k]
        u = regions[r].first
        while regions[r].sign > 0:
            reach = regions[u].radius + (regions[u].radius >> 3)
            if regions[u].frontier <= reach:
                widen(graph, lengths, balls, as_index(u), reach)
            if u == regions[r].last:
                break
            u = regions[u].after


@inline
def _augment(balls: Balls, h: int) -> None:
    """Match along h, and swap matched and unmatched halves from there up to the root."""
    regions = balls.regions
    regions[_across(balls, h)].mate = h ^ 1
    while True:
        outer = regions[_across(balls, h ^ 1)]
        up, outer.mate = as_index(outer.mate), h
        if not up:
            break
        inner = regions[_across(balls, up)]
        inner.mate, h = inner.stem, inner.stem ^ 1


@inline
def _up(regions: Records, r: int) -> int:
    return as_index(regions[r].mate if regions[r].sign > 0 else regions[r].stem)


@inline
def _contract(balls: Balls, h: int, blossom: int) -> None:
    """Make a blossom of the cycle that h closes in the tree."""
    regions, a, b = balls.regions, _across(balls, h ^ 1), _across(balls, h)
    _mark_up_from(balls, a, 1)
    base = b
    while not regions[base].marked:
        up = _up(regions, base)
        regions[base].link, regions[base].sibling = up, _across(balls, up)
        base = _across(balls, up)
    _mark_up_from(balls, a, 0)
    regions[a].link, regions[a].sibling = h, b
    while a != base:
        up = _up(regions, a)
        regions[_across(balls, up)].link, regions[_across(balls, up)].sibling = up ^ 1, a
        a = _across(balls, up)

    new, child = regions[blossom], base
    new.mate, new.first, new.sign, new.radius, new.parent = regions[base].mate, regions[base].first, 1, 0, 0
    while True:
        own = regions[child]
        own.parent, own.sign, new.last, child = blossom, 0, own.last, as_index(own.sibling)
        if child == base:
            break
        regions[own.last].after = regions[child].first
    _claim(regions, blossom)


@inline
def _mark_up_from(balls: Balls, r: int, mark: int) -> None:
    while True:
        balls.regions[r].marked, up = mark, _up(balls.regions, r)
        if not up:
            break
        r = _across(balls, up)


@inline
def _claim(regions: Records, r: int) -> None:
    u = regions[r].first
    while u != regions[r].last:
        regions[u].top, u = r, regions[u].after
    regions[u].top = r


@inline
def _child_at(balls: Balls, blossom: int, h: int) -> int:
    """The child that a half leaves the blossom from."""
    r = balls.halves[h ^ 1].to
    while balls.regions[r].parent != blossom:
        r = balls.regions[r].parent
    return as_index(r)


@inline
def _release(regions: Records, child: int) -> None:
    while regions[child].parent:
        _claim(regions, child)
        regions[child].parent, child = 0, as_index(regions[child].sibling)


@inline
def _pair_off(regions: Records, after: int, before: int) -> None:
    """Match the children between two others along their cycle."""
    child = regions[after].sibling
    while child != before:
        own = regions[child]
        own.mate, regions[own.sibling].mate, child = own.link, own.link ^ 1, regions[own.sibling].sibling


@inline
def _expand(balls: Balls, blossom: int, size: int) -> int:
    """Put the even way round a blossom, from its stem to its mate, into the tree, and return the tree's size."""
    regions, old = balls.regions, balls.regions[blossom]
    upper, lower = _child_at(balls, blossom, old.stem), _child_at(balls, blossom, old.mate)
    _release(regions, upper)
    u = as_index(old.first)
    while True:
        reopen(balls, u)
        if u == old.last:
            break
        u = as_index(regions[u].after)
    child, downward = upper, True
    while child != lower:
        child, downward = as_index(regions[child].sibling), not downward
    child, stop = (upper, lower) if downward else (lower, upper)
    _pair_off(regions, stop, child)
    while child != stop:
        inner = regions[child]
        outer = regions[inner.sibling]
        if downward:
            inner.mate, outer.mate, regions[outer.sibling].stem = inner.link, inner.link ^ 1, outer.link ^ 1
        else:
            inner.stem, outer.mate, regions[outer.sibling].mate = inner.link, outer.link, outer.link ^ 1
        inner.sign, outer.sign = -1, 1
        balls.tree[size], balls.tree[size + 1], size, child = child, inner.sibling, size + 2, as_index(outer.sibling)
    regions[upper].stem, regions[lower].mate, regions[stop].sign, balls.tree[size] = old.stem, old.mate, -1, stop
    return size + 1
