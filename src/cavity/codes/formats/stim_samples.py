"""Shots in stim's sample formats, other than 01, which is ordinary text. Reading them does not need stim."""

import re
from collections.abc import Callable

import numpy as np

from cavity._core.budget import Budget
from cavity._core.errors import FormatError
from cavity.codes.formats.row_text import bare
from cavity.io.text.files import open_unpacked, read_text
from cavity.io.text.names import shortened
from cavity.structure.gf2.rows import Bits

APPENDED_ADVICE = "if each shot ends with its observables, pass --appended-observables"

_DETS_LINE = re.compile(r"\s*shot(\s+[DLM]\d+)*\s*", re.IGNORECASE)
_TARGET = re.compile(r"([DLM]?)(\d{1,18})", re.IGNORECASE | re.ASCII)
# Padding that should hold this many ones by chance, and holds none, is padding: the odds are e^-4.
_TELLING_ONES = 4


def read_b8(name: str, width: int) -> Bits:
    """Each shot fills whole bytes, from the lowest bit up."""
    bits = _bits(name, size := -(-width // 8), f"shots of {width} bits").reshape(-1, 8 * size)
    if (padding := bits[:, width:].any(axis=1)).any():
        raise FormatError(name, None, f"shot {padding.argmax()} has more than {width} bits; {APPENDED_ADVICE}")
    return bits[:, :width]


def read_ptb64(name: str, width: int) -> Bits:
    """Shots come in groups of 64, with eight bytes for each of their bits."""
    bits = _bits(name, 8 * width, f"groups of 64 shots of {width} bits")
    return bits.reshape(-1, width, 64).transpose(0, 2, 1).reshape(-1, width)


def read_r8(name: str, width: int) -> Bits:
    """A byte is a run of zeros and then a one, but 255 has no one. Each shot ends with an extra one."""
    runs = np.frombuffer(open_unpacked(name).read(), dtype=np.uint8)
    ends = np.cumsum(np.minimum(runs.astype(np.int64) + 1, 255))
    shots, places = np.divmod(ends[runs < 255] - 1, width + 1)
    count, rest = divmod(int(ends[-1]) if len(ends) else 0, width + 1)
    if rest or np.count_nonzero(places == width) != count:
        raise FormatError(name, None, f"the runs do not add up to shots of {width} bits; {APPENDED_ADVICE}")
    bits = _blank(count, width + 1)
    bits[shots, places] = 1
    return bits[:, :width]


def read_hits(name: str, width: int) -> Bits:
    """A line lists the places of a shot's ones, so an empty line is a shot too."""
    lines = read_text(name).rstrip("\x1a").split("\n")
    lines = lines if lines[-1].strip() else lines[:-1]
    shots = {
        n: re.split(r"[,;\s]+", bare(line)) for n, line in enumerate(lines, 1) if bare(line).strip() or "#" not in line
    }
    return _from_targets(name, shots, width, "")


def read_dets(name: str, width: int) -> Bits:
    """A line is `shot`, and then the detectors and observables that flipped, such as D3 L0."""
    shots = dict[int, list[str]]()
    for number, line in enumerate(read_text(name).rstrip("\x1a").split("\n"), start=1):
        match bare(line).split():
            case [first, *targets] if first.lower() == "shot":
                shots[number] = targets
            # Other lines above the first shot are a title, unless they list detectors.
            case [_, *_] as words if shots or _DETS_LINE.fullmatch(f"shot {words[-1]}"):
                raise FormatError(name, number, f"a line of dets starts with 'shot', not {shortened(words[0])!r}")
    return _from_targets(name, shots, width, "D")


READERS: dict[str, Callable[[str, int], Bits]] = {
    "b8": read_b8,
    "dets": read_dets,
    "hits": read_hits,
    "ptb64": read_ptb64,
    "r8": read_r8,
}


def is_dets(text: str) -> bool:
    """Whether the last line is a shot. The first may be a CSV header that reads the same."""
    lines = (line for line in map(bare, reversed(text.rstrip("\x1a")[-(1 << 20) :].split("\n"))) if line.strip())
    return _DETS_LINE.fullmatch(next(lines, "")) is not None


def b8_has_observables(shots: Bits, observables: int) -> bool:
    """Whether shots read from b8 are really longer ones, cut at the wrong places: their padding then shows as zeros."""
    width = shots.shape[1]
    short, long = (8 * -(-bits // 8) for bits in (width, width + observables))
    if short == long or len(shots) * short % long:
        return False
    bits = np.pad(shots[: long << 8], ((0, 0), (0, short - width)))
    by_chance = np.tile(bits.mean(axis=0), len(bits)).reshape(-1, long)[:, width + observables :].sum()
    return bool(by_chance > _TELLING_ONES and not bits.reshape(-1, long)[:, width + observables :].any())


def _bits(name: str, size: int, what: str) -> Bits:
    data = np.frombuffer(open_unpacked(name).read(), dtype=np.uint8)
    if len(data) % size:
        cause = f"{what} take {size} bytes each, but the file has {len(data)}: it is cut short, or of another code"
        raise FormatError(name, None, f"{cause}; {APPENDED_ADVICE}")
    return np.unpackbits(data, bitorder="little")


def _blank(shots: int, width: int) -> Bits:
    Budget().reserve(shots * width, f"reading {shots} shots", "split the file")
    return np.zeros((shots, width), dtype=np.uint8)


def _from_targets(name: str, shots: dict[int, list[str]], width: int, prefix: str) -> Bits:
    """`shots` has each line's words, by its number. Observables are what a decoder predicts, and are left out."""
    bits = _blank(len(shots), width)
    for row, (number, words) in zip(bits, shots.items(), strict=True):
        for word in filter(None, words):
            target = _TARGET.fullmatch(word)
            kind, place = (target[1].upper(), int(target[2])) if target else (None, 0)
            if kind == "M":
                raise FormatError(name, number, f"{word} is a measurement; turn those into detectors with stim m2d")
            if kind == "L" and prefix:
                continue
            if kind != prefix:
                raise FormatError(name, number, f"expected a detector such as {prefix}3, not {shortened(word)!r}")
            if place >= width:
                advice = "" if prefix else f"; {APPENDED_ADVICE}"
                raise FormatError(name, number, f"there is no detector {place} among {width}{advice}")
            if row[place]:
                raise FormatError(name, number, f"detector {place} is listed twice")
            row[place] = 1
    return bits
