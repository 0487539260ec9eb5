"""What model counters add to a DIMACS formula: weights of literals, a multiplier, and projection."""

import math
import re
import sys

import numpy as np

from cavity._core.arrays import LARGEST_LOG, Floats
from cavity.factors.block import Block
from cavity.io.formats.dimacs.lines import (
    ALL_WEIGHTS,
    BARE_WEIGHT,
    MULTIPLIER,
    SHOWN,
    TASK,
    WEIGHT,
    DimacsText,
    Directive,
)
from cavity.io.tables import at_positions
from cavity.io.text.names import shortened
from cavity.io.text.numbers import log_magnitude

_POWER = re.compile(r"\*\*|\^")


def is_counting(text: DimacsText) -> bool:
    """In the competition of 2020, `p wcnf` meant weights on literals. Otherwise it is MaxSAT's."""
    return any(text.directives[kind] for kind in (WEIGHT, BARE_WEIGHT, ALL_WEIGHTS, TASK))


def projection(text: DimacsText, n: int) -> list[int] | None:
    """The variables of a projected count, which asks how many of their states extend to a solution."""
    shown = set[int]()
    for line, words in text.directives[SHOWN]:
        for literal in (_literal(text, line, word, n) for word in words.split() if word != "0"):
            if literal < 0:
                raise text.error(line, f"a projection lists variables, not literals such as {literal}")
            shown.add(literal)
    lines = [line for line, task in text.directives[TASK] if task.strip() in ("pmc", "pwmc", "wpmc")] + [
        text.header_line
    ] * ("p" in (text.kind or ""))
    if not text.directives[SHOWN]:
        for line in lines[:1]:
            raise text.error(
                line, "this announces a projection, but no line such as 'c p show 1 2 0' lists its variables"
            )
        return None
    return sorted(shown)


def counting_blocks(text: DimacsText, n: int, shown: list[int] | None) -> list[Block]:
    """The factors that make Z the count that the file asks for."""
    logs = _literal_weights(text, n)
    weighted = np.flatnonzero(logs.any(axis=1))
    _check_task(text, weighted=bool(len(weighted)))
    for hidden in np.setdiff1d(weighted + 1, shown)[:1] if shown is not None else ():
        cause = f"variable {hidden} has weights but is outside the projection, and counters differ on what that means"
        raise text.error(text.directives[SHOWN][0].line, f"{cause}; show it, or delete its weights")
    blocks: list[Block] = [at_positions(weighted[:, None], None, logs[weighted])] if len(weighted) else []
    multipliers = text.directives[MULTIPLIER]
    for again in multipliers[1:2]:
        raise text.error(again.line, "the file has a second multiplier; keep one, with their product if both apply")
    if multipliers and (log := _log_multiplier(text, multipliers[0])):
        blocks.append(at_positions([[]], None, np.array([log])))
    return blocks


def _check_task(text: DimacsText, *, weighted: bool) -> None:
    for line, words in text.directives[TASK]:
        task = words.strip()
        if task not in ("mc", "wmc", "pmc", "pwmc", "wpmc"):
            raise text.error(line, f"the task {shortened(task)!r} cannot be read; only mc, wmc, pmc and pwmc can")
        if weighted and "w" not in task:
            cause = f"the task {task} is an unweighted count, but the file gives weights; write wmc, or delete them"
            raise text.error(line, cause)


def _literal_weights(text: DimacsText, n: int) -> Floats:
    """The log weights of each variable's false and true literal."""
    logs, lines = np.full((n, 2), np.nan), np.zeros(n, dtype=np.int64)

    def give(line: int, literal: int, log: float) -> None:
        cell = abs(literal) - 1, int(literal > 0)
        if not math.isnan(logs[cell]) and logs[cell] != log:
            raise text.error(line, f"literal {literal} is given a second, different weight")
        logs[cell], lines[cell[0]] = log, line

    for line, words in text.directives[ALL_WEIGHTS]:
        if len(weights := words.split()) != 2 * n:
            raise text.error(line, f"'c weights' lists {len(weights)} weights, but {n} variables have {2 * n} literals")
        for k, weight in enumerate(weights):
            give(line, (k // 2 + 1) * (-1) ** k, _log_weight(text, line, weight))
    for directive in text.directives[WEIGHT]:
        literal, weight = _literal_and_weight(text, directive, n)
        give(directive.line, literal, _log_weight(text, directive.line, weight))

    bare = [(directive.line, *_literal_and_weight(text, directive, n)) for directive in text.directives[BARE_WEIGHT]]
    # Cachet weighs variables, with -1 for both literals at 1. The competition of 2020 weighs literals.
    cachet = bool(bare) and text.kind in ("cnf", "xcnf") and all(literal > 0 for _, literal, _ in bare)
    for line, literal, weight in bare:
        if cachet and re.fullmatch(r"-1(?:\.0*)?", weight):
            give(line, literal, 0.0)
            give(line, -literal, 0.0)
        else:
            give(line, literal, _log_weight(text, line, weight))

    missing = np.isnan(logs)
    for i in np.flatnonzero(missing.all(axis=1) & cachet)[:1] + 1:
        raise text.error(
            bare[0][0],
            f"variable {i} has no weight, which is 0.5 for each literal in Cachet and 1 in other counters; "
            f"add 'w {i} 0.5' or 'w {i} -1' to say which",
        )
    # A lone weight w leaves 1 - w to its complement, in Cachet and in the competitions since 2021.
    lone = np.flatnonzero(missing.sum(axis=1) == 1)
    given = np.fmax(logs[lone, 0], logs[lone, 1])
    doubtful = given > 0 if cachet else given >= 0 if not bare else given > -np.inf
    for i in lone[doubtful][:1]:
        absent = -(i + 1) if missing[i, 0] else i + 1
        cause = f"literal {-absent} has a weight, but {absent} has none, and counters differ on what it then is"
        raise text.error(int(lines[i]), f"{cause}; give both")
    with np.errstate(divide="ignore"):
        logs[lone, missing[lone].argmax(axis=1)] = np.log(-np.expm1(given))
    logs[missing.all(axis=1)] = 0.0
    return logs


def _literal_and_weight(text: DimacsText, directive: Directive, n: int) -> tuple[int, str]:
    words = directive.text.split()
    if len(words) < 2 or words[2:] not in ([], ["0"]):
        cause = f"a weight line holds a literal, its weight and perhaps a 0, not {shortened(' '.join(words))!r}"
        raise text.error(directive.line, cause)
    return _literal(text, directive.line, words[0], n), words[1]


def _literal(text: DimacsText, line: int, word: str, n: int) -> int:
    try:
        if 1 <= abs(literal := float(word)) <= n and literal.is_integer():
            return int(literal)
    except ValueError:
        pass
    raise text.error(line, f"{shortened(word)} is not a literal: the header declares variables 1 to {n}")


def _log_weight(text: DimacsText, line: int, word: str) -> float:
    """The logarithm of a decimal or a fraction, which may be beyond the range of floats."""
    numerator, slash, denominator = word.partition("/")
    if not (log := _log(numerator) - (_log(denominator) if slash else 0.0)) <= LARGEST_LOG or (
        -math.inf < log < -LARGEST_LOG
    ):
        cause = f"the weight is {shortened(word)!r}, but must be a finite decimal or fraction, and not negative"
        raise text.error(line, cause)
    return log


def _log(word: str) -> float:
    """NaN for a word that is not a finite number of at least 0."""
    try:
        value = float(word)
    except ValueError:
        return math.nan
    if sys.float_info.min <= value < math.inf:
        return math.log(value)
    if math.isnan(value) or (log := log_magnitude(word)) is None:
        return -math.inf if value == 0 else math.nan
    return math.nan if word.startswith("-") else log


def _log_multiplier(text: DimacsText, directive: Directive) -> float:
    """Preprocessors write 1024, 2**10 or a fraction, and the later ones a closing 0."""
    words = directive.text.split()
    base, *power = _POWER.split("".join(words[:1]), maxsplit=1)
    if words[1:] not in ([], ["0"]) or not all(re.fullmatch(r"-?\d{1,15}", exponent) for exponent in power):
        cause = f"the multiplier must be a number or a power such as 2**10, not {shortened(' '.join(words))!r}"
        raise text.error(directive.line, cause)
    log = _log_weight(text, directive.line, base)
    return log * int(power[0]) if power and log > -math.inf else log
