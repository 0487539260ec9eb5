"""The noise up to which sum-product decodes long random codes.

Decoding fails exactly where density evolution has a fixed point with errors. Near the threshold the plain iteration
crawls, so the fixed points are found directly: hold the messages' Bhattacharyya parameter B = E exp(-LLR / 2) at x,
and let the channel adapt. B multiplies at a bit, so the channel's must be x / λ(B of the checks' messages). The
threshold is the least of these over x.

A density p of LLRs is held as p(l) exp(-l / 2) on a grid. That is even in l, adds up to B, and is convolved at a bit
just as p is. Whatever probability is missing belongs to an infinite LLR. Rounding to the grid keeps B, and so the
stability condition, exact.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Literal, get_args

import numpy as np
from scipy import sparse

from cavity._core.arrays import Floats
from cavity.codes.ensembles.degrees import Degrees, Law, Perspective, degree_law

Channel = Literal["gaussian", "symmetric", "erasure"]

_STEP, _STEPS = 0.125, 200
_LLRS = _STEP * np.arange(-_STEPS, _STEPS + 1)
# Checks act on magnitudes, the last of which is infinite. Each is a binary symmetric channel with this B.
_MAGNITUDES = np.append(_LLRS[_STEPS:], np.inf)
_BHATTACHARYYAS = 1 / np.cosh(_MAGNITUDES / 2)
# The grid cannot resolve a channel that is noisier than this.
_NOISIEST = 0.997
_TOLERANCE, _MOST_ITERATIONS = 2e-5, 100
# The spacing of the first search, in ln(x / (1 - x)), and how far above the least value it can leave a deeper dip.
_SPACING, _CLOSE = 0.2, 1.05


def threshold(
    bit_degrees: Degrees, check_degrees: Degrees, *, channel: Channel = "gaussian", perspective: Perspective = "node"
) -> float:
    """The most noise at which sum-product's bit error rate tends to 0 as the codes of `irregular` grow long.

    Parameters
    ----------
    bit_degrees, check_degrees : int or dict
        One degree, or {degree: fraction}. Any bits of degree 1 make the threshold 0.
    channel : {"gaussian", "symmetric", "erasure"}, default "gaussian"
        The first two use discretised density evolution, and are within about 2e-4 and 5e-5.
    perspective : {"node", "edge"}, default "node"
        Whether the fractions are of the bits and checks, or of the edges like the λ and ρ of papers.

    Returns
    -------
    float
        σ for signals of ±1 in Gaussian noise, the probability of a flip, or the probability of an erasure.

    Examples
    --------
    >>> round(threshold(3, 6, channel="erasure"), 5)
    0.42944
    """
    if channel not in get_args(Channel):
        raise ValueError(f"channel must be 'gaussian', 'symmetric' or 'erasure', not {channel!r}")
    bits = degree_law(bit_degrees, "bit_degrees", perspective)
    checks = degree_law(check_degrees, "check_degrees", perspective)
    if bits.mean >= checks.mean:
        means = f"{bits.mean:g} and {checks.mean:g}"
        raise ValueError(f"bit_degrees must have a lower mean than check_degrees for a positive rate, not {means}")
    if bits.degrees[0] == 1:
        return 0.0
    # As x tends to 0, the fixed points end at the stability condition B λ'(0) ρ'(1) = 1.
    growth = float(bits.of_edges[bits.degrees == 2].sum() * (checks.of_edges @ (checks.degrees - 1)))
    stable = 1 / max(growth, 1.0)
    if channel == "erasure":
        return _least(lambda x, _: _erasure_fixed_point(bits, checks, x), stable, checks, _SPACING / 10)
    density = _gaussian if channel == "gaussian" else _symmetric
    b = _least(partial(_fixed_point, density, bits, checks), stable, checks, _SPACING)
    # B is exp(-1 / 2σ²), or 2 sqrt(p (1 - p)).
    return math.sqrt(-0.5 / math.log(b)) if channel == "gaussian" else b * b / (2 + 2 * math.sqrt(1 - b * b))


def _least(channel_at: Callable[[float, float], float], least: float, checks: Law, spacing: float) -> float:
    """The minimum of `channel_at(x, enough)` over x, or `least`. Values above `enough` need only be lower bounds.

    Optimised laws have several dips of almost the same depth, so each is refined.
    """
    # SciPy's optimisers are slow to import.
    from scipy.optimize import minimize_scalar

    def at(logit: float) -> float:
        nonlocal least
        value = channel_at(1 / (1 + math.exp(-logit)), _CLOSE * least)
        least = min(least, value)
        return value

    logits = np.arange(5, math.log(0.01 / checks.degrees[-1]), -spacing)
    values = np.array([at(logit) for logit in logits])
    for dip in np.flatnonzero(values[1:-1] <= np.minimum(np.minimum(values[:-2], values[2:]), _CLOSE * least)):
        minimize_scalar(at, bounds=(logits[dip + 2], logits[dip]), method="bounded", options={"xatol": spacing / 100})
    return least


def _channel_needed(x: float, bits: Law, from_checks: float) -> float:
    """The channel's B at which bits send x. Above 1 no channel will do, and the value is capped."""
    return x / max(float(bits.of_edges @ from_checks ** (bits.degrees - 1)), x / 2)


def _erasure_fixed_point(bits: Law, checks: Law, x: float) -> float:
    return _channel_needed(x, bits, 1 - float(checks.of_edges @ (1 - x) ** (checks.degrees - 1)))


def _fixed_point(density: Callable[[float], Floats], bits: Law, checks: Law, x: float, enough: float) -> float:
    # At a given B, erasures do the most harm at a check.
    needed = _erasure_fixed_point(bits, checks, x)
    if needed > enough:
        return needed
    from_bits, last_change, step = density(x), np.zeros_like(_LLRS), 1.0
    certain, silent = np.isinf(_MAGNITUDES).astype(np.float64), (_LLRS == 0).astype(np.float64)
    for _ in range(_MOST_ITERATIONS):
        from_checks = _as_density(_mixture(checks, _at_check, certain, _as_magnitudes(from_bits)))
        needed = _channel_needed(x, bits, from_checks.sum())
        proposed = _at_bit(density(min(needed, _NOISIEST)), _mixture(bits, _at_bit, silent, from_checks))
        # Where no channel is noisy enough, erasures make up the rest of x.
        change = proposed + max(x - proposed.sum(), 0.0) * silent - from_bits
        if np.abs(change).sum() <= _TOLERANCE * x:
            break
        # At high degrees the iteration overshoots, back and forth.
        if change @ last_change < -(last_change @ last_change) / 2:
            step /= 2
        from_bits, last_change = from_bits + step * change, change
    return needed


def _mixture(law: Law, combine: Callable[[Floats, Floats], Floats], neutral: Floats, incoming: Floats) -> Floats:
    """What a node makes of all its messages but one, averaged over the edges."""
    powers = {0: neutral, 1: incoming}

    def power(count: int) -> Floats:
        if count not in powers:
            part = count - 1 if count % 2 or count - 1 in powers else count // 2
            powers[count] = combine(power(part), power(count - part))
        return powers[count]

    return np.asarray(law.of_edges @ [power(degree - 1) for degree in law.degrees.tolist()])


def _at_bit(first: Floats, second: Floats) -> Floats:
    whole = np.convolve(first, second)
    kept = whole[_STEPS:-_STEPS]
    kept[[0, -1]] += whole[:_STEPS].sum()
    return kept


def _at_check(first: Floats, second: Floats) -> Floats:
    return np.asarray(_check_table() @ np.outer(first, second).ravel())


@cache
def _check_table() -> Any:
    """tanh(l / 2) multiplies at a check, and its square is 1 - B²."""
    squares = _BHATTACHARYYAS**2
    return _rounding(np.sqrt(np.add.outer(squares, squares) - np.outer(squares, squares)).ravel())


def _rounding(bhattacharyyas: Floats) -> Any:
    """A matrix whose columns share each given magnitude between its two neighbours on the grid, keeping its B."""
    position = np.interp(-bhattacharyyas, -_BHATTACHARYYAS, np.arange(len(_MAGNITUDES)))
    below, columns = np.minimum(position.astype(np.int64), _STEPS), np.arange(len(position))
    shares = np.concatenate([below + 1 - position, position - below])
    places = (np.concatenate([below, below + 1]), np.tile(columns, 2))
    return sparse.csr_array((shares, places), shape=(len(_MAGNITUDES), len(position)))


def _as_magnitudes(density: Floats) -> Floats:
    finite = 2 * density[_STEPS:] / _BHATTACHARYYAS[:-1]
    finite[0] /= 2
    return np.append(finite / max(finite.sum(), 1.0), max(1 - finite.sum(), 0.0))


def _as_density(magnitudes: Floats) -> Floats:
    half = (magnitudes * _BHATTACHARYYAS)[:-1] / 2
    return np.concatenate([half[:0:-1], [2 * half[0]], half[1:]])


def _gaussian(b: float) -> Floats:
    """The LLR is normal, with variance 4 / σ² = -8 ln B and half that mean."""
    variance = -8 * math.log(b)
    shape = np.exp(-(_LLRS**2) / (2 * variance)) * (_STEP / math.sqrt(2 * math.pi * variance))
    shape[[0, -1]] += max(1 - shape.sum(), 0.0) / 2
    return np.asarray(b * shape)


def _symmetric(b: float) -> Floats:
    return _as_density(_rounding(np.array([b])).toarray()[:, 0])
