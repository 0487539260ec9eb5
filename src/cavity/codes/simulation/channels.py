"""Random codewords through a channel, and random faults. Both stay sliced, with frame 64 g + f in bit f of group g."""

import math
from collections.abc import Callable

import numpy as np

from cavity._core.arrays import Ints, Singles, log_of
from cavity._core.jit import inline, kernel
from cavity._simd.generators import load_xoshiro, random_bits, random_words, xoshiro_seeds
from cavity._simd.vectors import Vector, bits_of, count_bits, filled, load_some, select, store_some
from cavity.codes.code import Code
from cavity.codes.decoders.checks import LANES, WIDTH
from cavity.codes.simulation.noise import happens, normal_pair, threshold_of
from cavity.structure.gf2.rows import Bits, Words

# The LLRs received for sliced codewords: 64 rows for each group, with zeros for the punctured bits.
Channel = Callable[[Code, Words, float, np.random.Generator], Singles]


def random_codewords(code: Code, groups: int, rng: np.random.Generator) -> Words:
    words = random_words(rng, groups, code.n)
    code.elimination.complete(words)
    return words


def gaussian(code: Code, words: Words, ebn0_db: float, rng: np.random.Generator) -> Singles:
    """BPSK with noise of variance σ² = 1 / (2 R Eb/N0). An LLR is normal, with mean ±2/σ² and variance 4/σ²."""
    mean, llrs = 4 * code.rate * 10 ** (ebn0_db / 10), np.empty((64 * len(words), code.n), dtype=np.float32)
    _add_noise(xoshiro_seeds(rng, WIDTH), words, _sent(code), np.float32(mean), np.float32(math.sqrt(2 * mean)), llrs)
    return llrs


def symmetric(code: Code, words: Words, probability: float, rng: np.random.Generator) -> Singles:
    kept, flipped = log_of(np.array([1 - probability, probability]))
    return _two_valued(code, words, probability, kept - flipped, flipped - kept, rng)


def erasure(code: Code, words: Words, probability: float, rng: np.random.Generator) -> Singles:
    return _two_valued(code, words, probability, math.inf, 0.0, rng)


CHANNELS: dict[str, Channel] = {"ebn0_db": gaussian, "flip_probability": symmetric, "erasure_probability": erasure}


def random_faults(thresholds: Words, groups: int, rng: np.random.Generator) -> Words:
    faults = np.empty((groups, len(thresholds)), dtype=np.uint64)
    _draw_faults(xoshiro_seeds(rng, WIDTH), thresholds, faults)
    return faults


def wrong_bits(bits: Bits, truth: Words, counted: Bits) -> Ints:
    """For each frame of `bits`, how many of the `counted` ones differ from the sliced `truth`."""
    wrong = np.zeros(len(bits), dtype=np.int64)
    _compare(bits, truth, counted, wrong)
    return wrong


def _sent(code: Code) -> Bits:
    return (~code.punctured).view(np.uint8)


def _two_valued(
    code: Code, words: Words, probability: float, usual: float, struck: float, rng: np.random.Generator
) -> Singles:
    """A zero arrives as the LLR `struck` with this probability, and else as `usual`. A one gives their negatives."""
    llrs, threshold = np.empty((64 * len(words), code.n), dtype=np.float32), np.uint64(threshold_of(probability))
    _strike(xoshiro_seeds(rng, WIDTH), words, _sent(code), threshold, np.float32(usual), np.float32(struck), llrs)
    return llrs


@inline
def _ones(words: Words, frame: int, start: int) -> Vector:
    chunk = load_some(WIDTH, words[frame >> 6], start, words.shape[1] - start)
    return chunk & (np.uint64(1) << np.uint64(frame & 63)) != 0


@inline
def _receive(words: Words, sent: Bits, frame: int, start: int, if_zero: Vector, llrs: Singles) -> None:
    # Negating an erasure would give -0.0, whose sign tells the bit.
    signed, count = select(_ones(words, frame, start), 0.0 - if_zero, if_zero), len(sent) - start
    store_some(llrs[frame], start, select(load_some(WIDTH, sent, start, count) != 0, signed, 0.0), count)


@kernel
def _add_noise(seeds: Words, words: Words, sent: Bits, mean: np.float32, deviation: np.float32, llrs: Singles) -> None:
    state = load_xoshiro(WIDTH, seeds)
    for frame in range(0, len(llrs), 2):
        for start in range(0, len(sent), LANES):
            bits, state = random_bits(state)
            first, second = normal_pair(bits)
            _receive(words, sent, frame, start, first * deviation + mean, llrs)
            _receive(words, sent, frame + 1, start, second * deviation + mean, llrs)


@kernel
def _strike(
    seeds: Words, words: Words, sent: Bits, threshold: np.uint64, usual: np.float32, struck: np.float32, llrs: Singles
) -> None:
    state = load_xoshiro(WIDTH, seeds)
    for frame in range(len(llrs)):
        for start in range(0, len(sent), LANES):
            bits, state = random_bits(state)
            _receive(words, sent, frame, start, select(happens(bits, threshold), struck, filled(WIDTH, usual)), llrs)


@kernel
def _draw_faults(seeds: Words, thresholds: Words, faults: Words) -> None:
    state = load_xoshiro(WIDTH, seeds)
    for group in range(len(faults)):
        for j in range(len(thresholds)):
            word = 0
            for _ in range(64 // LANES):
                bits, state = random_bits(state)
                word = word << LANES | bits_of(happens(bits, thresholds[j]))
            faults[group, j] = word


@kernel
def _compare(bits: Bits, truth: Words, counted: Bits, wrong: Ints) -> None:
    for group in range(len(truth)):
        for start in range(0, len(counted), LANES):
            count = len(counted) - start
            words = load_some(WIDTH, truth[group], start, count)
            wanted = bits_of(load_some(WIDTH, counted, start, count) != 0)
            for frame in range(64 * group, min(64 * group + 64, len(bits)) if wanted else 0):
                differs = (load_some(WIDTH, bits[frame], start, count) != 0) ^ (words & 1 != 0)
                wrong[frame] += count_bits(bits_of(differs) & wanted)
                words >>= 1
