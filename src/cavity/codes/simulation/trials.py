"""The numbered tasks of a simulation. Each sends some frames at one point, decodes them and counts what went wrong."""

import struct
from collections.abc import Iterator
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import numpy as np

from cavity._core.budget import Progress
from cavity.codes.decoders.decoder import Decoder
from cavity.codes.simulation import channels
from cavity.codes.simulation.modulation import BPSK
from cavity.codes.simulation.noise import threshold_of
from cavity.codes.simulation.qam_channel import QamChannel
from cavity.codes.simulation.rates import FAULTS, Compared, Counts
from cavity.structure.gf2.rows import SparseRows, parities, unsliced

# A task's number is the 64 bits of its point's value, then its place in that point's series. A last task that is cut
# short has its size there instead, and a flag, so that a checkpoint never takes it for the whole one.
_PLACE_BITS = 64
_CUT_SHORT = 1 << _PLACE_BITS - 1
# Tasks start with one group of 64 frames, and double after every two.
_DOUBLINGS = 9


class Series(NamedTuple):
    """The tasks from `start` up to `stop`."""

    start: int
    stop: int


class Trials:
    """The task of a `Run`. In this process, a task ends early once its point is among the `abandoned`."""

    def __init__(self, decoder: Decoder, channel: str, modulation: str = BPSK) -> None:
        self._decoder, self._channel, code = decoder, channel, decoder.code
        self.abandoned: set[float] = set()
        if channel == FAULTS:
            assert code.priors is not None
            self._thresholds = threshold_of(code.priors)
        else:
            self._transmit = channels.CHANNELS[channel] if modulation == BPSK else QamChannel(code, modulation)
        self._observables = SparseRows.of(code.observables)
        self.compared: Compared
        if observables := code.observables.shape[0]:
            self.compared, self.counted = "observables", np.ones(observables, dtype=np.uint8)
        elif channel == FAULTS:
            self.compared, self.counted = "error bits", np.ones(code.n, dtype=np.uint8)
        else:
            self.compared = "information bits"
            self.counted = np.isin(np.arange(code.n), code.information_bits).view(np.uint8)
        # Lanes idle while a task's slowest frame ends, so it has some thousands of frames, if they fit in 64 MB.
        wanted, bytes_a_frame = (8192, code.n) if channel == FAULTS else (max(2048, 2**20 // code.n), 4 * code.n)
        self._most_groups = max(min(wanted, 2**26 // bytes_a_frame) // 64, 1)

    def series(self, value: float, frames: int) -> Iterator[Series]:
        """The tasks that send just this many frames at a point."""
        first, tasks = int.from_bytes(struct.pack(">d", value)) << _PLACE_BITS, 0
        while tasks < 2 * _DOUBLINGS and frames >= self._size(tasks):
            frames, tasks = frames - self._size(tasks), tasks + 1
        more, rest = divmod(frames, self._size(tasks))
        yield Series(first, first + tasks + more)
        if rest:
            yield Series(first + _CUT_SHORT + rest, first + _CUT_SHORT + rest + 1)

    def _size(self, place: int) -> int:
        return (
            place - _CUT_SHORT if place >= _CUT_SHORT else 64 * min(1 << min(place // 2, _DOUBLINGS), self._most_groups)
        )

    def __call__(self, number: int, seed: int) -> Counts:
        point, place = divmod(number, 1 << _PLACE_BITS)
        (value,), frames, rng = struct.unpack(">d", point.to_bytes(8)), self._size(place), np.random.default_rng(seed)

        def end_if_abandoned(*_: Any) -> None:
            if value in self.abandoned:
                raise CancelledError

        end_if_abandoned()
        return self._send(frames, value, rng, end_if_abandoned)

    def _send(self, frames: int, value: float, rng: np.random.Generator, progress: Progress) -> Counts:
        decoder, code, groups = self._decoder, self._decoder.code, -(-frames // 64)
        if self._channel != FAULTS:
            words = channels.random_codewords(code, groups, rng)
            llrs = self._transmit(code, words, value, rng)[:frames]
            out = decoder.decode(llrs, keep_llrs=False, progress=progress)
            guess, truth = out.bits, words
            if self.compared == "observables":
                guess, truth = parities(self._observables, guess), parities(self._observables, truth)
            return Counts.of(channels.wrong_bits(guess, truth, self.counted), out.valid, out.sweeps)
        faults = channels.random_faults(self._thresholds, groups, rng)
        syndromes = unsliced(parities(code.rows, faults), frames)
        shots = decoder.decode_syndromes(syndromes, keep_llrs=False, progress=progress)
        guess, truth = shots.errors, faults
        if self.compared == "observables":
            guess, truth = shots.observables, parities(self._observables, faults)
        return Counts.of(channels.wrong_bits(guess, truth, self.counted), shots.valid, shots.sweeps)
