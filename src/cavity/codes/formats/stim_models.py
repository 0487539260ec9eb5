"""Codes from stim's detector error models and circuits: a bit for each fault, and a check for each detector."""

import os
import re
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cavity._core.arrays import Floats, Ints
from cavity._core.errors import CavityError, FormatError, TooLargeError
from cavity.codes.bits import first_equal_rows
from cavity.codes.code import Code
from cavity.codes.formats.detector_rounds import rounds_of
from cavity.io.text.files import FilePath, read_text
from cavity.io.text.names import shortened

# A few lines can stand for any size. Sizes count instructions and targets, with every repeat block unrolled.
LARGEST_MODEL, LARGEST_CIRCUIT = 5 * 10**7, 10**7
MOST_REPEATS, MOST_NESTED = 10**6, 100
MOST_DETECTORS, MOST_OBSERVABLES, MOST_QUBITS = 10**7, 10**6, 10**6
# A detector's time is looked for among this many of its coordinates.
_COORDINATES = 6

# Tags and comments are matched so that the braces in them are passed over.
_BRACES = re.compile(r"\[[^\]\n]*|#.*|([{}])")
_GAUGE_ADVICE = "if they are meant to be random, use stim's detector_error_model(allow_gauge_detectors=True)"


def from_stim(source: Any) -> Code:
    """Make the code that decodes a stim circuit or error model.

    Parameters
    ----------
    source : stim.DetectorErrorModel or stim.Circuit
        A circuit's channels with disjoint outcomes, such as PAULI_CHANNEL_2, are approximated by independent faults.

    Returns
    -------
    Code
        A check for each detector and a bit for each fault, with priors and observables. Faults with the same effect
        become one bit, of probability p (1 - q) + q (1 - p), where the first of them stood. Its `rounds` come
        from the detectors' time coordinate, or else from their order.
    """
    stim = _stim()
    if isinstance(source, stim.Circuit):
        return _code_of_model(_model_of_circuit(source, "<circuit>"))
    if isinstance(source, stim.DetectorErrorModel):
        return _code_of_model(source)
    kinds = "a stim.Circuit or a stim.DetectorErrorModel"
    raise TypeError(f"source must be {kinds}, not {type(source).__name__}; codes.read opens a file")


def read_dem(path: FilePath) -> Code:
    return _code_of_model(_parsed(path, _stim().DetectorErrorModel))


def read_circuit(path: FilePath) -> Code:
    return _code_of_model(_model_of_circuit(_parsed(path, _stim().Circuit), os.fspath(path)))


def _stim() -> Any:
    try:
        import stim
    except ImportError:
        raise CavityError("circuits and detector error models need stim: pip install 'cavity[quantum]'") from None
    return stim


def _parsed(path: FilePath, parse: Any) -> Any:
    # stim cannot report a fault at a character outside ASCII, and needs the last line to end.
    text = read_text(path).rstrip("\x1a").encode("ascii", "replace").decode() + "\n"
    if "{" in text:
        # Its parser recurses without a limit.
        depths = accumulate(1 if brace == "{" else -1 for brace in _BRACES.findall(text) if brace)
        _check(max(depths, default=0), MOST_NESTED, "levels of repeat blocks")
    try:
        parsed = parse(text)
    except (ValueError, IndexError) as error:
        raise _located(os.fspath(path), text, parse, str(error)) from None
    if not len(parsed):
        raise FormatError(os.fspath(path), None, "the file is empty")
    return parsed


def _located(name: str, text: str, parse: Any, message: str) -> FormatError:
    """stim names no line, so find the first that gives the same message alone. A brace never stands alone."""
    for number, line in enumerate([] if "'{'" in message else text.split("\n"), start=1):
        try:
            parse(line + "\n")
        except (ValueError, IndexError) as error:
            if str(error) == message:
                return FormatError(name, number, f"stim cannot read {shortened(line.strip())!r}: {_gist(message)}")
    return FormatError(name, None, _gist(message))


def _gist(message: str) -> str:
    return " ".join(message.split("\n\n")[0].split())[:300].removesuffix(".")


def _check(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise TooLargeError(f"this needs {count} {what}, but the limit is {limit}; use fewer rounds or a smaller code")


class _Tally:
    """The size that a model or circuit would have if unrolled, checked as it is read."""

    def __init__(self, limit: int) -> None:
        self._limit, self._size = limit, 0

    def add(self, size: int) -> None:
        self._size += size
        _check(self._size, self._limit, "or more instructions and targets once unrolled")

    def enter(self, block: Any, repeats: int, depth: int) -> int:
        """Return how often the body of a repeat block runs in all."""
        repeats *= int(block.repeat_count)
        _check(repeats, MOST_REPEATS, "repeats of one block")
        _check(depth + 1, MOST_NESTED, "levels of repeat blocks")
        self.add(repeats)
        return repeats


def _measure(circuit: Any, tally: _Tally, repeats: int = 1, depth: int = 0) -> None:
    for instruction in circuit:
        if instruction.name == "REPEAT":
            _measure(instruction.body_copy(), tally, tally.enter(instruction, repeats, depth), depth + 1)
        else:
            tally.add(repeats * (1 + len(instruction.targets_copy())))


def _model_of_circuit(circuit: Any, name: str) -> Any:
    _measure(circuit, _Tally(LARGEST_CIRCUIT))
    _check(circuit.num_qubits, MOST_QUBITS, "qubits")
    _check(circuit.num_observables, MOST_OBSERVABLES, "observables")
    try:
        return circuit.detector_error_model(approximate_disjoint_errors=True)
    except (ValueError, IndexError) as error:
        cause = _gist(str(error))
        advice = f"; {_GAUGE_ADVICE}" if "non-deterministic detectors" in cause else ""
        raise FormatError(name, None, f"stim finds no detector error model: {cause}{advice}") from None


class _Unrolled(NamedTuple):
    """Each fault has `sizes` of the `targets` in turn. A detector is its number, and observable k is -1 - k.

    Each of the `declared` detectors has a row of `coordinates`, which is padded with NaN.
    """

    probabilities: Floats
    sizes: Ints
    targets: Ints
    declared: Ints
    coordinates: Floats

    def at(self, offsets: Ints, origins: Floats) -> "_Unrolled":
        """A copy for each offset and origin, with the detectors and their coordinates shifted by those."""
        targets = self.targets + offsets[:, None] * (self.targets >= 0)
        faults = np.tile(self.probabilities, len(offsets)), np.tile(self.sizes, len(offsets)), targets.ravel()
        coordinates = (self.coordinates + origins[:, None]).reshape(-1, _COORDINATES)
        return _Unrolled(*faults, (self.declared + offsets[:, None]).ravel(), coordinates)


def _code_of_model(model: Any) -> Code:
    faults, _, _ = _unrolled(model, _Tally(LARGEST_MODEL))
    detectors, observables = model.num_detectors, model.num_observables
    _check(detectors, MOST_DETECTORS, "detectors")
    _check(observables, MOST_OBSERVABLES, "observables")
    places = np.where(faults.targets >= 0, faults.targets, detectors - 1 - faults.targets)
    entries = (np.ones(len(places), dtype=np.uint8), places, np.concatenate([[0], faults.sizes.cumsum()]))
    effects = sparse.csr_array(entries, shape=(len(faults.sizes), detectors + observables))
    effects.sum_duplicates()
    effects.data &= 1
    effects.eliminate_zeros()
    firsts, bits = np.unique(first_equal_rows(effects), return_inverse=True)
    effects = effects[firsts]
    rounds = rounds_of(faults.declared, faults.coordinates, effects[:, :detectors])
    columns = effects.T.tocsr()
    priors = _odd_number_occur(faults.probabilities, bits, firsts)
    return Code(columns[:detectors], priors=priors, observables=columns[detectors:], rounds=rounds)


def _unrolled(model: Any, tally: _Tally, repeats: int = 1, depth: int = 0) -> tuple[_Unrolled, int, Floats]:
    """A model, and its total shifts of detectors and of coordinates. Each line is read once, and NumPy makes copies."""
    parts, shift, origin = list[_Unrolled](), 0, np.zeros(_COORDINATES)
    declared, coordinates = list[int](), list[Floats]()
    probabilities, sizes, targets = list[float](), list[int](), list[int]()

    def close_part() -> None:
        whole_numbers = (np.array(values, np.int64) for values in (sizes, targets, declared))
        parts.append(
            _Unrolled._make([np.array(probabilities), *whole_numbers, np.reshape(coordinates, (-1, _COORDINATES))])
        )
        del probabilities[:], sizes[:], targets[:], declared[:], coordinates[:]

    for instruction in model:
        kind = instruction.type
        if kind == "error":
            own = [
                target.val + shift if target.is_relative_detector_id() else -1 - target.val
                for target in instruction.targets_copy()
                if not target.is_separator()
            ]
            tally.add(repeats * (1 + len(own)))
            probabilities += instruction.args_copy()
            sizes.append(len(own))
            targets += own
        elif kind == "detector":
            for target in instruction.targets_copy():
                tally.add(2 * repeats)
                declared.append(target.val + shift)
                coordinates.append(origin + _padded(instruction.args_copy(), np.nan))
        elif kind == "shift_detectors":
            origin += _padded(instruction.args_copy(), 0.0)
            shift += instruction.targets_copy()[0]
            _check(shift, MOST_DETECTORS, "detectors")
        elif kind == "repeat" and (count := instruction.repeat_count):
            runs = tally.enter(instruction, repeats, depth)
            body, step, drift = _unrolled(instruction.body_copy(), tally, runs, depth + 1)
            _check(shift + count * step, MOST_DETECTORS, "detectors")
            close_part()
            parts.append(body.at(shift + step * np.arange(count), origin + np.outer(np.arange(count), drift)))
            shift, origin = shift + count * step, origin + count * drift
    close_part()
    return _Unrolled(*map(np.concatenate, zip(*parts, strict=True))), shift, origin


def _padded(coordinates: list[float], filler: float) -> list[float]:
    return (coordinates + [filler] * _COORDINATES)[:_COORDINATES]


def _odd_number_occur(probabilities: Floats, groups: Ints, firsts: Ints) -> Floats:
    """1 - 2 P = Π (1 - 2 p) for each group, by logarithms, so that tiny probabilities keep their digits."""
    with np.errstate(divide="ignore"):
        logs = np.log1p(-2 * np.minimum(probabilities, 1 - probabilities))
    smaller = np.abs(np.expm1(np.bincount(groups, logs))) / 2
    merged = np.where(np.bincount(groups, probabilities > 0.5) % 2, 1 - smaller, smaller)
    return np.where(np.bincount(groups) == 1, probabilities[firsts], merged)
