"""Files of LLRs or syndromes: text with a frame on each line, NumPy's arrays, or stim's samples."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cavity._core.errors import FormatError
from cavity.codes.code import Code
from cavity.codes.formats import stim_samples
from cavity.codes.formats.array_files import read_array
from cavity.codes.formats.row_text import Check, read_rows, require_bits
from cavity.io.text.files import FilePath, read_text, suffix_of
from cavity.structure.gf2.rows import Bits

_ARRAYS = ("npy", "npz")
_FORMATS = ("text", "01", *_ARRAYS, *stim_samples.READERS)


def read_llrs(path: FilePath, code: Code, format: str | None = None) -> NDArray[Any]:
    """Return (frames, n) LLRs. A frame may leave the punctured bits out."""

    def check(frame: NDArray[Any]) -> NDArray[Any]:
        if len(frame) not in (code.n, code.sent):
            sent = f", of which {code.sent} are sent" * (code.sent < code.n)
            raise ValueError(f"the frame has {len(frame)} value(s), but the code has {code.n} bits{sent}")
        if (undefined := np.isnan(frame)).any():
            raise ValueError(f"value {undefined.argmax() + 1} is NaN; an erased bit has the LLR 0")
        return code.with_punctured(frame)[0]  # type: ignore[no-any-return]

    name, format = os.fspath(path), _format_of(path, format)
    if format == "01" or format in stim_samples.READERS:
        raise FormatError(name, None, f"stim's {format} format holds syndromes, not LLRs; use --syndromes and --prior")
    if format in _ARRAYS:
        llrs = _stacked(name, _array_frames(name, check))
    else:
        llrs = _stacked(name, read_rows(name, read_text(name), check, (code.n, code.sent), of_bits=False))
    if llrs.dtype.kind in "bu" or ((llrs == 1).any() and np.isin(llrs, (0, 1)).all()):
        raise FormatError(name, None, "these look like bits, not LLRs; write a 1 as -2.2, say, and a 0 as 2.2")
    return llrs


def read_syndromes(path: FilePath, code: Code, format: str | None = None, *, appended: bool | None = None) -> Bits:
    """Return (shots, checks) bits. If the code's observables are `appended` to each shot, they are dropped.

    With None they are taken not to be, unless the file looks otherwise.
    """
    name, format, observables = os.fspath(path), _format_of(path, format), code.observables.shape[0]
    if appended and not observables:
        raise ValueError("--appended-observables needs a code that has observables")
    if not code.checks:
        raise ValueError("the code has no checks, and so no syndromes")
    width = code.checks + (observables if appended else 0)

    def check(shot: NDArray[Any]) -> NDArray[Any]:
        if len(shot) != width:
            expected = f"{code.checks} checks" + f" and {observables} observables" * bool(appended)
            advice = f"; {stim_samples.APPENDED_ADVICE}" * (len(shot) == code.checks + observables)
            raise ValueError(f"the syndrome has {len(shot)} value(s), but the code has {expected}{advice}")
        return require_bits(shot, "a syndrome")

    if format in _ARRAYS:
        shots = _stacked(name, _array_frames(name, check))
    elif format in stim_samples.READERS:
        shots = stim_samples.READERS[format](name, code.checks if format == "dets" else width)
    else:
        shots = _text_shots(name, check, code.checks, width)
    if format == "b8" and appended is None and stim_samples.b8_has_observables(shots, observables):
        advice = f"{stim_samples.APPENDED_ADVICE}, and if not, --no-appended-observables"
        raise FormatError(name, None, f"the shots seem to have more than {width} bits; {advice}")
    if not len(shots):
        raise FormatError(name, None, "the file has no shots")
    return np.ascontiguousarray(shots[:, : code.checks])


def _format_of(path: FilePath, format: str | None) -> str:
    """Any suffix that names no other format stands for text."""
    if (name := suffix_of(path) if format is None else format.lower()) in _FORMATS:
        return name
    if format is not None:
        raise ValueError(f"the input's format must be one of {', '.join(_FORMATS)}, not {format!r}")
    return "text"


def _text_shots(name: str, check: Check, checks: int, width: int) -> Bits:
    try:
        if not stim_samples.is_dets(text := read_text(name)):
            return _stacked(name, read_rows(name, text, check, (width,), of_bits=True))
    except FormatError as error:
        advice = "if these are stim's b8, r8, ptb64 or hits, give --input-format"
        raise FormatError(name, error.line, f"{error.cause} ({advice})") from None
    return stim_samples.read_dets(name, checks)


def _stacked(name: str, frames: Iterable[NDArray[Any]]) -> NDArray[Any]:
    if not (rows := list(frames)):
        raise FormatError(name, None, "the file has no frames; each should be a row of numbers, or in stim's 01 format")
    return np.array(rows)


def _array_frames(name: str, check: Check) -> Iterator[NDArray[Any]]:
    array = read_array(name)
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2):
        raise FormatError(name, None, f"the array must be rows of real numbers, not {array.shape} of {array.dtype}")
    for row, frame in enumerate(np.atleast_2d(array)):
        try:
            yield check(frame)
        except ValueError as error:
            raise FormatError(name, None, f"row {row}: {error}") from None
