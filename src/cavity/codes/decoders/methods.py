"""The decoding methods and their options."""

from dataclasses import dataclass, field, fields
from typing import Literal, get_args

import numpy as np

from cavity._core.arrays import Seed, finite_array, generator, non_negative, whole_number
from cavity.codes.code import Code
from cavity.codes.decoders.checks import Rule
from cavity.codes.decoders.engine import Engine, Method
from cavity.codes.decoders.fixed_point.engine import FixedPointEngine
from cavity.codes.decoders.lanes import LaneEngine
from cavity.codes.decoders.osd import OrderedStatistics
from cavity.codes.decoders.pipeline import Legs

Schedule = Literal["flooding", "layered"]

MOST_SWEEPS, MOST_LEGS = 10**9, 10**6


def _count(value: int, name: str, least: int = 1, most: int = MOST_SWEEPS) -> None:
    if whole_number(value, name, least=least) > most:
        raise ValueError(f"{name} must be at most {most}, not {value}")


def _check_scale(scale: float) -> None:
    if not 0 < non_negative(scale, "scale") <= 1:
        raise ValueError(f"scale must be above 0 and at most 1, not {scale}")


@dataclass(frozen=True, kw_only=True)
class _Sweeps(Method):
    schedule: Schedule
    max_sweeps: int
    early_stop: bool = True

    def __post_init__(self) -> None:
        if self.schedule not in get_args(Schedule):
            raise ValueError(f"schedule must be 'flooding' or 'layered', not {self.schedule!r}")
        _count(self.max_sweeps, "max_sweeps")
        if self.early_stop not in (True, False):
            raise TypeError(f"early_stop must be True or False, not {self.early_stop!r}")

    @property
    def _legs(self) -> Legs:
        return Legs(int(self.max_sweeps), bool(self.early_stop))


@dataclass(frozen=True, kw_only=True)
class SumProduct(_Sweeps):
    """Decode by belief propagation itself.

    Parameters
    ----------
    schedule : {"flooding", "layered"}, default "flooding"
        "flooding" updates all checks at once. "layered" takes them in row order, in about half the sweeps.
    max_sweeps : int, default 100
        When to give a frame up.
    early_stop : bool, default True
        Whether a frame ends as soon as its bits satisfy every check.
    """

    schedule: Schedule = "flooding"
    max_sweeps: int = 100

    def engine(self, code: Code) -> Engine:
        return LaneEngine(code, Rule(True, self.schedule == "layered", 1.0, 0.0), self._legs)


@dataclass(frozen=True, kw_only=True)
class MinSum(_Sweeps):
    """Decode by min-sum, in which a check sends scale × max(the least incoming magnitude - offset, 0).

    Parameters
    ----------
    schedule : {"flooding", "layered"}, default "layered"
        "flooding" updates all checks at once. "layered" takes them in row order, in about half the sweeps.
    max_sweeps : int, default 50
        When to give a frame up.
    early_stop : bool, default True
        Whether a frame ends as soon as its bits satisfy every check.
    scale : float, optional
        The default is 0.8, or 1 if there is an `offset`.
    offset : float, default 0
        What is taken off each magnitude.
    bits : int, optional
        Compute in fixed point, with beliefs of this many bits and messages of one fewer. It may be 6, 7 or 8, and all
        are equally quick. Each frame gets its own step. The default is single precision.
    """

    scale: float | None = None
    offset: float = 0.0
    schedule: Schedule = "layered"
    max_sweeps: int = 50
    bits: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        default = 1.0 if non_negative(self.offset, "offset") else 0.8
        object.__setattr__(self, "scale", default if self.scale is None else self.scale)
        _check_scale(self.scale or 0.0)
        if self.bits is not None:
            if self.bits not in (6, 7, 8):
                raise ValueError(f"bits must be 6, 7 or 8, or None for single precision, not {self.bits!r}")
            object.__setattr__(self, "bits", whole_number(self.bits, "bits"))

    def __repr__(self) -> str:
        # Checkpoints hold this text, and those of single precision do not name `bits`.
        options = ((option.name, getattr(self, option.name)) for option in fields(self))
        return f"MinSum({', '.join(f'{name}={value!r}' for name, value in options if value is not None)})"

    def engine(self, code: Code) -> Engine:
        layered, scale, offset = self.schedule == "layered", float(self.scale or 1.0), float(self.offset)
        if self.bits is None:
            return LaneEngine(code, Rule(False, layered, scale, offset), self._legs)
        return FixedPointEngine(code, self.bits, scale, offset, layered, int(self.max_sweeps), bool(self.early_stop))


@dataclass(frozen=True, kw_only=True)
class OSD(Method):
    """Decode by BP and then ordered statistics: solve the checks on the bits that BP suspects most.

    Parameters
    ----------
    order : int, default 10
        Order 0 does that only where BP failed. A higher order is the combination sweep, on every frame: it also tries
        each other bit alone, and each pair among the `order` most suspect, and keeps the likeliest solution.
    bp : SumProduct or MinSum, optional
        The first stage.
    """

    order: int = 10
    bp: MinSum | SumProduct = field(default_factory=lambda: MinSum(max_sweeps=80))

    def __post_init__(self) -> None:
        whole_number(self.order, "order")
        if not isinstance(self.bp, MinSum | SumProduct):
            raise TypeError(f"bp must be MinSum(...) or SumProduct(...), not {self.bp!r}")

    def engine(self, code: Code) -> Engine:
        return OrderedStatistics(code, self.order, self.bp.engine(code))


@dataclass(frozen=True, kw_only=True)
class Relay(Method):
    """Decode by Relay-BP (Müller et al., arXiv:2506.01779), by default with their settings for the gross code.

    It is flooding min-sum in which each bit's prior is (1 - γ) × its own + γ × its last belief. It runs in legs. Each
    leg after the first has new messages, the last beliefs, and a new γ for each bit.

    Parameters
    ----------
    first_sweeps : int, default 80
        The sweeps of the first leg.
    first_strength : float, default 0.15
        γ in the first leg.
    legs : int, default 300
        The most legs after the first.
    leg_sweeps : int, default 60
        The sweeps of each of those.
    strengths : tuple of float, default (-0.226, 0.622)
        The range that their γ are drawn from.
    solutions : int, default 5
        It stops after this many, and keeps the likeliest.
    scale : float, default 1
        The factor on each check's messages, as in `MinSum`.
    rng : int, default 0
        The seed of the strengths, which all shots share.
    """

    first_sweeps: int = 80
    first_strength: float = 0.15
    legs: int = 300
    leg_sweeps: int = 60
    strengths: tuple[float, float] = (-0.226, 0.622)
    solutions: int = 5
    scale: float = 1.0
    rng: Seed = 0

    def __post_init__(self) -> None:
        for name in ("first_sweeps", "leg_sweeps", "solutions"):
            _count(getattr(self, name), name)
        _count(self.legs, "legs", least=0, most=MOST_LEGS)
        _check_scale(self.scale)
        first, strengths = (finite_array(getattr(self, name), name) for name in ("first_strength", "strengths"))
        if first.shape or not -1 < first < 1:
            raise ValueError(f"first_strength must be a number between -1 and 1, not {self.first_strength}")
        if strengths.shape != (2,) or not -1 < strengths[0] <= strengths[1] < 1:
            raise ValueError(f"strengths must be (low, high), both between -1 and 1, not {self.strengths}")
        object.__setattr__(self, "strengths", tuple(strengths.tolist()))
        # One integer, so that every copy of the method decodes alike.
        if not isinstance(self.rng, int) or self.rng < 0:
            object.__setattr__(self, "rng", int(generator(self.rng).integers(2**63)))

    def engine(self, code: Code) -> Engine:
        rng, (low, high) = generator(self.rng), self.strengths
        bit_keys, leg_keys = (rng.integers(1, 2**32, size, dtype=np.uint32) for size in (code.n, self.legs + 1))
        counts = (int(self.first_sweeps), True, float(self.first_strength), int(self.leg_sweeps))
        legs = Legs(*counts, low, high - low, int(self.solutions), leg_keys, bit_keys)
        return LaneEngine(code, Rule(False, False, float(self.scale), 0.0), legs)
