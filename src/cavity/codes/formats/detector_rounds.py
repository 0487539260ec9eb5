"""The round of each of stim's detectors, from their coordinates or else from their order."""

from typing import Any

import numpy as np

from cavity._core.arrays import Floats, Ints
from cavity.codes.bits import row_ranges


def rounds_of(detectors: Ints, coordinates: Floats, faults: Any) -> Ints | None:
    """Rounds count from 0. None means that the detectors have no order in time.

    `coordinates` has a row, padded with NaN, for each of the `detectors`. `faults` has a CSR row for each fault.
    """
    count = faults.shape[1]
    if not faults.nnz:
        return None
    declared, firsts = np.unique(detectors, return_index=True)
    axes = [axis for axis in coordinates[firsts].T if (abs(axis) < 2**53).all()] if len(declared) == count else []
    # Fractional shifts add up with rounding errors.
    ranks = [np.unique(axis.round(6), return_inverse=True)[1] for axis in axes]
    if not ranks:
        return _layers(faults)
    # Time is the last coordinate by stim's convention, but codes for the colour and the basis may follow (x, y, t).
    usual = min(2, len(ranks) - 1)
    if not any(rank.any() for rank in ranks[usual:]):
        return None

    def likeness_to_time(axis: int) -> tuple[bool, bool, float]:
        rank = ranks[axis]
        first, last = row_ranges(faults, rank)
        rises = bool(rank.any() and (np.diff(rank) >= 0).all())
        return rises, axis >= usual, rank.max() / max((last - first).max(), 1)

    time: Ints = ranks[max(reversed(range(len(ranks))), key=likeness_to_time)]
    # A coordinate that no two detectors share only numbers them.
    return time if time.max() + 1 < count else _layers(faults)


def _layers(faults: Any) -> Ints | None:
    """Cut the list of detectors into thin layers, such that no fault reaches past the layer after its first.

    Going forwards, each cut is as early as the one before allows. In a circuit that repeats, those cuts settle on the
    ends of its rounds. The earlier cuts are then made again, going backwards from a settled one.
    """
    count = faults.shape[1]
    first, last = row_ranges(faults, np.arange(count))
    latest, earliest = np.arange(count), np.arange(count)
    np.maximum.at(latest, first, last)
    np.minimum.at(earliest, last, first)
    latest, earliest = np.maximum.accumulate(latest), np.minimum.accumulate(earliest[::-1])[::-1]
    if not (latest[:-1] > np.arange(count - 1)).any():
        return None
    cut, before = 1, 0
    while cut < count:
        cut, before = max(int(latest[cut - 1]), cut) + 1, cut
    starts = np.zeros(count, dtype=np.int64)
    while before:
        starts[before], before = 1, min(int(earliest[before]), before - 1)
    layers = starts.cumsum()
    # Detectors in no order fall mostly into one layer.
    return layers if layers[-1] >= 2 and 2 * np.bincount(layers).max() <= count else None
