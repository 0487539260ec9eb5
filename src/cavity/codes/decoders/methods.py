"""The decoding methods and their options."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from cavity._core.arrays import Seed, finite_array, generator, non_negative, whole_number

Schedule = Literal["flooding", "layered"]

MOST_SWEEPS, MOST_LEGS = 10**9, 10**6


def _count(value: int, name: str, least: int = 1, most: int = MOST_SWEEPS) -> None:
    if whole_number(value, name, least=least) > most:
        raise ValueError(f"{name} must be at most {most}, not {value}")


def _check_scale(scale: float) -> None:
    if not 0 < non_negative(scale, "scale") <= 1:
        raise ValueError(f"scale must be above 0 and at most 1, not {scale}")


@dataclass(frozen=True, kw_only=True)
class _Sweeps:
    schedule: Schedule
    max_sweeps: int
    early_stop: bool = True

    def __post_init__(self) -> None:
        if self.schedule not in get_args(Schedule):
            raise ValueError(f"schedule must be 'flooding' or 'layered', not {self.schedule!r}")
        _count(self.max_sweeps, "max_sweeps")
        if self.early_stop not in (True, False):
            raise TypeError(f"early_stop must be True or False, not {self.early_stop!r}")


@dataclass(frozen=True, kw_only=True)
class SumProduct(_Sweeps):
    """Belief propagation itself.

    schedule    "flooding" updates all checks at once. "layered" takes them in row order, in about half the sweeps.
    max_sweeps  when to give a frame up
    early_stop  whether a frame ends as soon as its bits satisfy every check
    """

    schedule: Schedule = "flooding"
    max_sweeps: int = 100


@dataclass(frozen=True, kw_only=True)
class MinSum(_Sweeps):
    """A check sends scale × max(the least incoming magnitude - offset, 0). The other options are `SumProduct`'s.

    `scale` defaults to 0.8, or to 1 if there is an `offset`.
    """

    scale: float | None = None
    offset: float = 0.0
    schedule: Schedule = "layered"
    max_sweeps: int = 50

    def __post_init__(self) -> None:
        super().__post_init__()
        default = 1.0 if non_negative(self.offset, "offset") else 0.8
        object.__setattr__(self, "scale", default if self.scale is None else self.scale)
        _check_scale(self.scale or 0.0)


@dataclass(frozen=True, kw_only=True)
class OSD:
    """`bp`, and then ordered-statistics decoding: solve the checks on the bits that BP suspects most.

    Order 0 does that only where BP failed. A higher order is the combination sweep, on every frame: it also tries each
    other bit alone, and each pair among the `order` most suspect, and keeps the likeliest solution.
    """

    order: int = 10
    bp: MinSum | SumProduct = field(default_factory=lambda: MinSum(max_sweeps=80))

    def __post_init__(self) -> None:
        whole_number(self.order, "order")
        if not isinstance(self.bp, MinSum | SumProduct):
            raise TypeError(f"bp must be MinSum(...) or SumProduct(...), not {self.bp!r}")


@dataclass(frozen=True, kw_only=True)
class Relay:
    """Relay-BP (Müller et al., arXiv:2506.01779), by default with their settings for the gross code.

    Flooding min-sum in which each bit's prior is (1 - γ) × its own + γ × its last belief. The first leg has
    `first_sweeps` sweeps at γ = `first_strength`. Each of up to `legs` more has `leg_sweeps`, with new messages, the
    last beliefs, and a γ for each bit from the range `strengths`. It keeps the likeliest of the first `solutions`.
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


Method = SumProduct | MinSum | OSD | Relay
