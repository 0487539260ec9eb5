"""Measuring a decoder's error rates."""

import math
from collections.abc import Iterator
from contextlib import closing

import numpy as np
from numpy.typing import ArrayLike

from cavity._core.arrays import Floats, Seed, real_array, require, whole_number
from cavity._core.budget import Budget, Progress
from cavity._core.errors import TaskError
from cavity.codes.code import Code
from cavity.codes.decoders.decoder import Decoder
from cavity.codes.decoders.engine import Method
from cavity.codes.decoders.windows import Window
from cavity.codes.simulation.modulation import BPSK, modulation_name
from cavity.codes.simulation.rates import FAULTS, Counts, ErrorRates
from cavity.codes.simulation.settings import resumed_method, settings_of
from cavity.codes.simulation.trials import Trials
from cavity.io.text.files import FilePath
from cavity.parallel.run import ExecutorLike, TaskRun

_MOST_DECIBELS, _MOST_FRAMES = 200, 10**18


def simulate(
    code: Code,
    *,
    method: Method | None = None,
    ebn0_db: ArrayLike | None = None,
    flip_probability: ArrayLike | None = None,
    erasure_probability: ArrayLike | None = None,
    modulation: str = BPSK,
    window: Window | None = None,
    min_errors: int = 100,
    max_frames: int | None = None,
    rng: Seed = None,
    threads: int | None = None,
    executor: ExecutorLike = None,
    checkpoint: FilePath | None = None,
    progress: Progress | None = None,
) -> ErrorRates:
    """Send random codewords through a channel, decode them, and count the wrong information bits.

    If the code has observables, those are counted instead, so a frame fails only by a logical error.

    Give one of the three channels, as a number or a list of points. With none, faults are drawn from the code's priors
    and decoded from their syndromes. Without observables, a shot then fails if any bit of the error is wrong.

    Parameters
    ----------
    code : Code
        The code to try.
    method : SumProduct, MinSum, OSD, Relay, Matching or Consensus, optional
        How to decode. The default is that of `Decoder`, or the earlier default that the `checkpoint` was made with.
    ebn0_db : float or array_like, optional
        Gaussian noise, of variance 1 / (2 R m 10^(dB/10)) in each part of a symbol of m bits and unit mean energy.
        R is k / the bits sent.
    flip_probability : float or array_like, optional
        The binary symmetric channel.
    erasure_probability : float or array_like, optional
        The binary erasure channel.
    modulation : {"bpsk", "qpsk", "16-qam", "64-qam", "256-qam"}, default "bpsk"
        The symbols under `ebn0_db`, labelled as by `modulate`. Except in BPSK, the bits that are sent go in the order
        `numpy.random.RandomState(0).permutation(code.sent)`, and random bits fill the last symbol. LLRs are exact.
    window : int or (int, int), optional
        Decode in sliding windows, as `Decoder` does.
    min_errors : int, default 100
        A point ends once it has this many frame errors.
    max_frames : int, optional
        Or it ends at this many frames. The default is 10¹⁰ / (n + the ones of H), rounded down to a power of ten from
        10³ to 10⁷.
    rng : int or numpy.random.Generator, optional
        A point's counts depend on it, but not on the threads, the workers, a resume or the other points.
    threads : int, optional
        By default, all usable cores.
    executor : Executor, Client or str, optional
        Run there instead: any `concurrent.futures` executor, a Dask client or a scheduler's address.
    checkpoint : str or path-like, optional
        A file that finished work is added to, and that a later call resumes from.
    progress : callable, optional
        Called as `progress(stage, done, total)`.

    Returns
    -------
    ErrorRates
        The counts and rates at each point, with confidence intervals.

    Examples
    --------
    >>> repetition = Code([[1, 1, 0], [0, 1, 1]])
    >>> rates = simulate(repetition, flip_probability=0.1, min_errors=10_000, rng=0)
    >>> print(f"{rates.fer[0]:.3f}")  # 3 p² - 2 p³
    0.028
    """
    with Budget(threads=threads, progress=progress) as budget:
        decoder = Decoder(
            code, resumed_method(code, checkpoint) if method is None else method, threads=1, window=window
        )
        channel, values = _points(
            code, ebn0_db=ebn0_db, flip_probability=flip_probability, erasure_probability=erasure_probability
        )
        if (modulation := modulation_name(modulation)) != BPSK and channel != "ebn0_db":
            raise ValueError(f"modulation {modulation!r} needs Gaussian noise; give ebn0_db")
        min_errors = whole_number(min_errors, "min_errors", least=1)
        limit = _default_frames(code) if max_frames is None else whole_number(max_frames, "max_frames", least=1)
        trials = Trials(decoder, channel, modulation)
    limit, counts = min(limit, _MOST_FRAMES), dict.fromkeys(values.tolist(), Counts())

    def rates_at(points: list[float], seed: int) -> ErrorRates:
        columns = zip(Counts._fields, zip(*map(counts.__getitem__, points), strict=True), strict=True)
        return ErrorRates(
            channel=channel,
            values=np.array(points),
            modulation=modulation if channel == "ebn0_db" else None,
            method=decoder.method,
            compared=trials.compared,
            bits_per_frame=int(np.count_nonzero(trials.counted)),
            min_errors=min_errors,
            seed=seed,
            **{name: np.array(column, dtype=np.int64) for name, column in columns},
        )

    def measure(run: TaskRun, value: float) -> Iterator[Counts]:
        total = Counts()
        for start, stop in trials.series(value, limit):
            with closing(run.results(start, stop, read=Counts.read)) as results:
                for more in results:
                    yield (total := total.plus(more))
                    if total.frame_errors >= min_errors:
                        return

    with (
        budget,
        TaskRun(
            trials,
            rng=rng,
            workers=threads,
            executor=executor,
            use_threads=True,
            checkpoint=checkpoint,
            settings=settings_of(code, decoder.method, channel, modulation, window),
        ) as run,
    ):
        try:
            for number, value in enumerate(counts, start=1):
                stage = f"frames at {channel} {value:g} (point {number} of {len(counts)})"
                budget.report(stage, 0, limit)
                for total in measure(run, value):
                    needed = total.frames * min_errors // total.frame_errors if total.frame_errors else limit
                    budget.report(stage, total.frames, max(min(needed, limit), total.frames))
                    counts[value] = total
                trials.abandoned.add(value)
        except TaskError as error:
            begun = [value for value in values.tolist() if counts[value].frames]
            error.finished = rates_at(begun, run.seed) if begun else None
            raise
        finally:
            trials.abandoned.update(counts)
    return rates_at(values.tolist(), run.seed)


def _points(code: Code, **arguments: ArrayLike | None) -> tuple[str, Floats]:
    given = {name: value for name, value in arguments.items() if value is not None}
    if len(given) > 1:
        raise ValueError(f"give one channel, not {' and '.join(given)}")
    if not given:
        if not code.n:
            raise ValueError("the code has no bits; if it came from a circuit, that has no noise")
        if code.priors is None:
            raise ValueError(f"a code without priors needs a channel; give one of {', '.join(arguments)}")
        return FAULTS, np.array([math.fsum(code.priors)])
    name, value = given.popitem()
    values = real_array(value, name)
    if values.ndim > 1 or not values.size:
        raise ValueError(f"{name} must be a number or a list of some, not an array of shape {values.shape}")
    if name == "ebn0_db":
        require(values, np.abs(values) <= _MOST_DECIBELS, name, f"it must be within ±{_MOST_DECIBELS} dB")
    else:
        require(values, (values >= 0) & (values <= 1), name, "a probability must be from 0 to 1")
    if not (code.k and code.sent):
        raise ValueError(f"code must carry information, but it has dimension {code.k} and sends {code.sent} bits")
    # Adding zero makes -0.0 the same point as 0.0.
    return name, np.atleast_1d(values) + 0.0


def _default_frames(code: Code) -> int:
    return int(10 ** min(max(math.floor(10 - math.log10(code.n + len(code.rows.columns))), 3), 7))
