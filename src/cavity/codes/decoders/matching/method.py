"""The method `Matching`, and its engine, which hands ranges of shots to threads."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cavity._core.arrays import Floats, frozen, whole_number
from cavity._core.budget import Budget, ranges
from cavity._core.jit import unchecked
from cavity.codes.code import Code
from cavity.codes.decoders.consensus.method import ConsensusEngine
from cavity.codes.decoders.engine import Answers, Batch, Engine, Invalid, Method
from cavity.codes.decoders.matching.balls import balls_bytes
from cavity.codes.decoders.matching.ensemble import (
    INVALID,
    LISTED,
    NEEDS_ROOM,
    NEXT,
    STRANDED_SHOTS,
    WEIGHED,
    Ensemble,
    Shots,
    Workspace,
    decode_shots,
    ensemble_of,
    new_workspace,
)
from cavity.codes.decoders.matching.graph import MOST_DETECTORS, Graph, graph_or_obstacle, observable_keys
from cavity.codes.decoders.sharing import share_ranges
from cavity.structure.gf2.rows import Places

MOST_MEMBERS = 1024
# A thread takes shots with about this many detectors at a time.
_DETECTORS_IN_A_TASK = 1 << 18
# Errors of up to this many bytes are quicker to give as a dense array.
_DENSE_BYTES = 1 << 19
# Few shots need more room in the balls than this. One that does starts again with more.
_FIRST_ROOM = 4
_NO_SINGLES, _NO_DOUBLES, _NO_BITS = (np.empty((0, 0), kind) for kind in (np.float32, np.float64, np.uint8))
_NO_CLAIMS, _NO_CONFIDENCE = np.empty(0, np.int64), np.empty(0)


@dataclass(frozen=True, kw_only=True)
class Matching(Method):
    """Decode by minimum-weight matching, for surface, toric and repetition codes.

    A fault on one or two detectors is an edge of a graph. If all are, the answer is the likeliest error. Any other
    fault must be a sum of such edges, as Y is of X and Z. Then correlated matching is repeated with perturbed weights,
    and the likeliest pieces of its solutions are joined.

    Parameters
    ----------
    ensemble : int, default 32
        The most correlated matchings for one shot. A shot on which the first few agree takes no more.

    Examples
    --------
    >>> from cavity import codes
    >>> code = codes.Code([[1, 1, 0], [0, 1, 1]], priors=0.1, observables=[[1, 0, 0]])
    >>> codes.Decoder(code, Matching()).decode_syndromes([1, 0]).errors.tolist()
    [1, 0, 0]
    """

    ensemble: int = 32

    def __post_init__(self) -> None:
        if whole_number(self.ensemble, "ensemble", least=1) > MOST_MEMBERS:
            raise ValueError(f"ensemble must be at most {MOST_MEMBERS}, not {self.ensemble}")

    def engine(self, code: Code) -> Engine:
        graph = graph_or_obstacle(code)
        if not isinstance(graph, Graph):
            raise ValueError(
                f"Matching cannot decode this code: bit {graph} is in more than two checks, and no bits in one or two "
                f"add up to its observables and its checks (at most {MOST_DETECTORS}); leave method= out"
            )
        return MatchingEngine(code, graph, ensemble_of(int(self.ensemble)))


class _Loaded(NamedTuple):
    """A workspace, the room in its balls, and the shared row of LLRs that it has weighed."""

    space: Workspace
    room: int
    row: bytes | None


class MatchingEngine(Engine):
    def __init__(self, code: Code, graph: Graph, ensemble: Ensemble) -> None:
        self.code, self._graph, self._ensemble, self._spare = code, graph, ensemble, list[_Loaded]()
        self._observables = code.observables.shape[0]
        self._run: Callable[..., int] | None = None

    def decode(self, batch: Batch) -> Answers:
        count, n = batch.frames, self.code.n
        dense = batch.syndromes is None or count * n <= _DENSE_BYTES
        if count * n > _DENSE_BYTES:
            size = count * (n * dense + self._observables + 18)
            Budget().reserve(size, f"decoding {count} frames", "decode fewer at a time")
        shots = self._shots(batch, np.zeros((count, n), np.uint8) if dense else _NO_BITS, _NO_CLAIMS, _NO_CONFIDENCE)
        listed, stranded = self._work(batch, shots, "decoding")
        bits = shots.bits
        if not dense:
            columns, starts = np.concatenate(listed), np.append(0, shots.sizes.cumsum())
            bits = sparse.csr_array((np.ones(len(columns), np.uint8), columns, starts), shape=(count, n))
        answers = Answers(bits, shots.valid, np.zeros(count, np.int64), observables=shots.observables)
        if stranded:
            self._rescue(batch, np.flatnonzero(shots.stranded), answers)
        return answers

    def confidence(self, batch: Batch, answers: Answers) -> Floats | None:
        """The weight of the best solution found with other observables, less that of the best with these.

        It is infinite if no other observables are possible.
        """
        if not self._observables:
            return None
        flipped = self._flipped(answers.bits) if answers.observables is None else answers.observables
        claims = np.bitwise_xor.reduce(flipped * observable_keys(self._observables), axis=1)
        shots = self._shots(batch, _NO_BITS, claims, np.zeros(batch.frames))
        if self._work(batch, shots, "confidence")[1]:
            rows = np.flatnonzero(shots.stranded)
            shots.confidence[rows] = self._general.decode(batch.only(rows)).confidence
        return shots.confidence

    def _flipped(self, bits: Any) -> Any:
        return (sparse.csr_array(bits) @ self.code.observables.T).toarray().astype(np.uint8) & 1

    @cached_property
    def _general(self) -> Engine:
        return ConsensusEngine(self.code)

    def _rescue(self, batch: Batch, rows: Any, answers: Answers) -> None:
        """Priors that allow a fault but rule out one of its parts leave no graph to match on."""
        own = self._general.decode(batch.only(rows))
        errors, kept = sparse.csr_array(own.bits), sparse.csr_array(answers.bits)
        order = np.arange(batch.frames)
        order[rows] = batch.frames + np.arange(len(rows))
        answers.bits = sparse.vstack([kept, errors], format="csr")[order]
        assert answers.observables is not None
        answers.valid[rows], answers.sweeps[rows], answers.observables[rows] = (
            own.valid,
            own.sweeps,
            self._flipped(errors),
        )

    def _shots(self, batch: Batch, bits: Any, claims: Any, confidence: Floats) -> Shots:
        count, single = batch.frames, batch.llrs.dtype == np.float32
        return Shots(
            batch.llrs if single else _NO_SINGLES,
            _NO_DOUBLES if single else batch.llrs,
            _NO_BITS if batch.syndromes is None else batch.syndromes,
            bits,
            np.zeros((count, self._observables), np.uint8),
            np.empty(count, np.bool_),
            np.empty(count, np.bool_),
            np.empty(count, np.int64),
            claims,
            confidence,
        )

    def _work(self, batch: Batch, shots: Shots, stage: str) -> tuple[list[Places], bool]:
        """Return the faults listed, in order, and whether any shot is stranded."""
        count, step = batch.frames, _DETECTORS_IN_A_TASK // len(self._graph.sides) + 1
        row = batch.llrs.tobytes() if len(batch.llrs) == 1 else None
        if count <= step and batch.progress is None:
            return self._work_through(shots, row, 0, count, lambda _: True)
        results = share_ranges(partial(self._work_through, shots, row), ranges(count, step), batch, stage)
        return [piece for listed, _ in results for piece in listed], any(stranded for _, stranded in results)

    def _work_through(
        self, shots: Shots, row: bytes | None, start: int, stop: int, going: Callable[[int], bool]
    ) -> tuple[list[Places], bool]:
        try:
            space, room, weighed = self._spare.pop()
        except IndexError:
            space, room, weighed = self._workspace(_FIRST_ROOM), _FIRST_ROOM, None
        if row != weighed:
            space.cursor[WEIGHED] = 0
        if self._run is None:
            # Read-only and writable input would each compile the kernel.
            inputs = {name: frozen(getattr(shots, name).view()) for name in ("singles", "doubles", "syndromes")}
            self._run = unchecked(decode_shots, self._graph, self._ensemble, shots._replace(**inputs), space, 0, 0)
        listed, stranded = list[Places](), False
        while start < stop:
            state = self._run(self._graph, self._ensemble, shots, space, start, stop)
            if state == INVALID:
                raise Invalid
            cursor = space.cursor.tolist()
            if not len(shots.bits):
                listed.append(space.listed[: cursor[LISTED]].copy())
            if state == NEEDS_ROOM:
                room *= 4
                space = self._workspace(room)
            if not going(cursor[NEXT] - start):
                return listed, stranded
            start, stranded = cursor[NEXT], stranded or cursor[STRANDED_SHOTS] > 0
        self._spare.append(_Loaded(space, room, row))
        return listed, stranded

    def _workspace(self, room: int) -> Workspace:
        Budget().reserve(balls_bytes(self._graph, room) + 100 * self.code.n, "matching on this code")
        return new_workspace(self._graph, room)
