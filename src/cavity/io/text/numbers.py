"""A text that is a stream of numbers, with the means to say where one of them stands."""

import math
import os
import re
import sys
from bisect import bisect_right
from decimal import Decimal
from itertools import islice

import numpy as np

from cavity._core.arrays import Floats, Ints, log_of
from cavity._core.errors import FormatError
from cavity.io.text.files import FilePath, read_text
from cavity.io.text.names import shortened

_COMMENT = re.compile(r"(?:#|//|%).*")
_C_LINE = re.compile(r'\n[ \t"]*+[cC](?![^\s,;"]).*')
# Besides white space: what spreadsheets put between and around numbers, and the end-of-file mark of DOS.
_SEPARATORS = str.maketrans(dict.fromkeys(',;"\x1a\ufeff', " "))
_TINY = re.compile(r"-0*+(?:[3-9]\d\d|\d{4})")
_SPACE, _TOKEN = re.compile(r"\s"), re.compile(r"\S+")
# Characters converted at a time. A list of tokens takes many times the memory of their values.
_BATCH = 1 << 20


class Source:
    """A file's text, with comments removed and separators turned into spaces.

    Give `text` if the file has been read already. `comment` replaces the usual comments: #, //, % and a line after c.
    """

    def __init__(self, path: FilePath, comment: re.Pattern[str] | None = None, *, text: str | None = None) -> None:
        self.name = os.fspath(path)
        text = read_text(path) if text is None else text
        text = comment.sub("", text) if comment else _without_comments(text)
        self._may_have_decimal_commas = "," in text and re.search(r"\d,\d", text) is not None
        self.text = text.translate(_SEPARATORS)
        if not _TOKEN.search(self.text):
            raise self.error(None, "the file is empty")

    def error(self, position: int | None, cause: str) -> FormatError:
        return self.error_in_line(None if position is None else self.text.count("\n", 0, position) + 1, cause)

    def error_in_line(self, line: int | None, cause: str) -> FormatError:
        if self._may_have_decimal_commas:
            cause += " (commas separate numbers here: write a decimal comma as a point, and no thousands marks)"
        return FormatError(self.name, line, cause)


class Numbers:
    """The numbers between two positions of a source, and a cursor `at` that moves through them."""

    def __init__(self, source: Source, start: int, stop: int | None = None) -> None:
        self._source, self._start, self._stop = source, start, len(source.text) if stop is None else stop
        self._batch_starts, self._batch_firsts = [], [0]
        self._logs_beyond_floats: dict[int, float] = {}
        batches = [np.empty(0)]
        while start < self._stop:
            space = _SPACE.search(source.text, min(start + _BATCH, self._stop), self._stop)
            end = space.end() if space else self._stop
            self._batch_starts.append(start)
            batches.append(self._convert(source.text[start:end].split()))
            self._batch_firsts.append(self._batch_firsts[-1] + len(batches[-1]))
            start = end
        self.values: Floats = np.concatenate(batches)
        self.at = 0

    def __len__(self) -> int:
        return len(self.values)

    @property
    def left(self) -> int:
        return len(self) - self.at

    def error(self, index: int, cause: str) -> FormatError:
        """An error at the line of a number, or of the last one if `index` is past the end."""
        index = min(index, len(self) - 1)
        return self._source.error(self._locate(index).start() if index >= 0 else self._start, cause)

    def token(self, index: int) -> str:
        return shortened(self._locate(index)[0])

    def whole(self, what: str) -> int:
        return int(self.wholes(1, what)[0])

    def wholes(self, count: int, what: str) -> Ints:
        """Take `count` whole numbers, none negative."""
        self.expect(count, what)
        self.at += count
        return self.wholes_at(np.arange(self.at - count, self.at), what)

    def wholes_at(self, indices: Ints, what: str) -> Ints:
        values = self.values[indices]
        valid = (values >= 0) & (values < 2.0**53) & (values == np.floor(values))
        if self._logs_beyond_floats:
            valid &= ~np.isin(indices, list(self._logs_beyond_floats))
        if not valid.all():
            index = int(indices[~valid].min())
            raise self.error(index, f"{what} must be a whole number from 0 to 2^53, not {self.token(index)}")
        return values.astype(np.int64)

    def expect(self, count: float, what: str) -> None:
        if count > self.left:
            short = "" if count == 1 else f" ({count:.0f} numbers are needed, and {self.left} remain)"
            raise self.error(len(self), f"the file ends before {what}{short}")

    def expect_end(self, after: str) -> None:
        if self.left:
            raise self.error(self.at, f"{self.left} unexpected number(s) after {after}, from {self.token(self.at)} on")

    def rounded(self) -> Floats:
        """The values as plain floats, with those beyond their range as 0 or infinity."""
        values = self.values.copy()
        with np.errstate(over="ignore", under="ignore"):
            values[list(self._logs_beyond_floats)] *= np.exp(list(self._logs_beyond_floats.values()))
        return values

    def exact_logs(self, indices: Ints) -> Floats | None:
        """The logs of some weights if any is beyond the range of floats, like 1e-500; else None."""
        if not self._logs_beyond_floats:
            return None
        special = np.isin(indices, list(self._logs_beyond_floats))
        logs = log_of(self.values[indices])
        logs[special] = [self._logs_beyond_floats[index] for index in indices[special].tolist()]
        return logs if special.any() else None

    def _convert(self, tokens: list[str]) -> Floats:
        first = self._batch_firsts[-1]
        try:
            values = np.array(tokens, dtype=np.float64)
        except ValueError:
            index = first + next(n for n, token in enumerate(tokens) if not is_number(token))
            where = self._locate(index)
            raise self._source.error(where.start(), f"expected a number, not {shortened(where[0])!r}") from None
        for n in np.flatnonzero((np.abs(values) < sys.float_info.min) | np.isinf(values)).tolist():
            if len(tokens[n]) > 4 and (log := log_magnitude(tokens[n])) is not None:
                # The stand-in keeps the sign, so that a negative weight is still refused.
                self._logs_beyond_floats[first + n], values[n] = log, math.copysign(1.0, values[n])
        return values

    def _locate(self, index: int) -> re.Match[str]:
        batch = bisect_right(self._batch_firsts, index) - 1
        tokens = _TOKEN.finditer(self._source.text, self._batch_starts[batch], self._stop)
        return next(islice(tokens, index - self._batch_firsts[batch], None))


def _without_comments(text: str) -> str:
    # Looking for one character is far quicker than a pattern, and most large files have no comments.
    if "c" in text or "C" in text:
        text = _C_LINE.sub("\n", "\n" + text)[1:]
    return _COMMENT.sub("", text) if any(mark in text for mark in "#/%") else text


def split_numbers(text: str) -> list[str]:
    return text.replace(",", " ").split()


def may_underflow(text: str) -> bool:
    """Whether some number has an exponent of -300 or less."""
    return "-" in text and _TINY.search(text) is not None


def format_weight(log_weight: float) -> str:
    """Write a weight that may be beyond the range of floats."""
    if log_weight == -math.inf or abs(log_weight) < 700:
        return repr(math.exp(log_weight))
    exponent, fraction = divmod(log_weight / math.log(10), 1)
    return f"{10**fraction:.16g}e{exponent:+.0f}"


def log_magnitude(token: str) -> float | None:
    """ln |x| of a decimal number, or None for zero and infinity."""
    digits, _, exponent = token.lower().partition("e")
    try:
        mantissa = abs(Decimal(digits))
    except ArithmeticError:
        return None
    if not mantissa or not mantissa.is_finite():
        return None
    return float(mantissa.ln()) + float(exponent or 0) * math.log(10)


def is_number(token: str) -> bool:
    try:
        float(token)
    except ValueError:
        return False
    return True
