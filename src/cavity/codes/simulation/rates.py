"""Counted errors, their rates, and how far to trust them."""

import operator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from scipy.special import betaincinv

from cavity._core.arrays import Bools, Floats, Ints, whole_number
from cavity._core.drawing import drawing
from cavity.codes.decoders.engine import Method
from cavity.codes.simulation.modulation import BPSK
from cavity.results.notebook import html_table

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The channel of a code's own priors. Its one value is their sum.
FAULTS = "mean_faults"

Compared = Literal["information bits", "observables", "error bits"]

_TAIL = 0.025
_POINTS_SHOWN = 6


class Counts(NamedTuple):
    """Sums over frames."""

    frames: int = 0
    frame_errors: int = 0
    bit_errors: int = 0
    squared_bit_errors: int = 0
    undetected_errors: int = 0
    sweeps: int = 0

    @staticmethod
    def of(wrong_bits: Ints, valid: Bools, sweeps: Ints) -> "Counts":
        failed = wrong_bits > 0
        bursts = wrong_bits[failed]
        sums = (len(valid), len(bursts), bursts.sum(), bursts @ bursts, valid[failed].sum(), sweeps.sum())
        return Counts._make(map(int, sums))

    @staticmethod
    def read(record: Any) -> "Counts":
        return Counts._make(whole_number(count, "a count") for count in record)

    def plus(self, other: "Counts") -> "Counts":
        return Counts._make(map(operator.add, self, other))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ErrorRates:
    """What `simulate` counted. The arrays have an entry for each point.

    Attributes
    ----------
    channel : str
        The argument that gave the points, or "mean_faults" for a code's own priors.
    values : ndarray
        The channel's value at each point.
    modulation : str or None
        "bpsk", "qpsk", "16-qam", "64-qam" or "256-qam" under `ebn0_db`, and None on the other channels.
    compared : str
        "observables" if the code has any, so that the rates are of logical failures. Otherwise "information bits", or
        under a code's own priors "error bits".
    bits_per_frame : int
        How many of those a frame has.
    frames : ndarray
        The frames that were sent.
    frame_errors, bit_errors : ndarray
        The frames in which a compared bit was wrong, and the wrong bits.
    undetected_errors : ndarray
        The wrong frames that the decoder called valid.
    squared_bit_errors : ndarray
        The sum over frames of (wrong bits)², which tells how bursty the errors are.
    sweeps : ndarray
        The decoder's sweeps, summed over frames.
    min_errors : int
        The frame errors at which a point was to end.
    method : SumProduct, MinSum, OSD, Relay, Matching or Consensus
        How the frames were decoded.
    seed : int
        `rng=seed` repeats the run.
    """

    channel: str
    values: Floats
    frames: Ints
    frame_errors: Ints
    bit_errors: Ints
    squared_bit_errors: Ints
    undetected_errors: Ints
    sweeps: Ints
    bits_per_frame: int
    min_errors: int
    method: Method
    seed: int
    compared: Compared = "information bits"
    modulation: str | None = None

    @property
    def modulation_label(self) -> str:
        """The modulation as tables and plots name it. It is empty for BPSK, and where there is none."""
        return "" if self.modulation in (None, BPSK) else str(self.modulation).upper()

    @property
    def logical(self) -> bool:
        """Whether the rates are of logical failures, because the code has observables."""
        return self.compared == "observables"

    @property
    def fer(self) -> Floats:
        """The frame error rate at each point."""
        return self.frame_errors / self.frames

    @property
    def ber(self) -> Floats:
        """The share of the compared bits that were wrong at each point."""
        return self.bit_errors / self.frames / self.bits_per_frame

    @property
    def mean_sweeps(self) -> Floats:
        """The sweeps that a frame took on average at each point."""
        return self.sweeps / self.frames

    @property
    def hit_max_frames(self) -> Bools:
        """The points that ended with fewer than `min_errors`."""
        return self.frame_errors < self.min_errors

    @property
    def fer_interval(self) -> tuple[Floats, Floats]:
        """The low and high ends of Clopper and Pearson's 95% interval."""
        return _interval(self.frames, self.frame_errors, self.frame_errors, 1.0)

    @property
    def ber_interval(self) -> tuple[Floats, Floats]:
        """A 95% interval that takes frames as independent, and not bits. With no errors it is the frames' interval."""
        shares, squares = self.bit_errors / self.bits_per_frame, self.squared_bit_errors / self.bits_per_frame**2
        # The burst that chance may have hidden is as large as those seen, and up to a whole frame while they are few.
        seen = self.squared_bit_errors / np.maximum(self.bit_errors, 1) / self.bits_per_frame
        return _interval(self.frames, shares, squares, np.minimum(seen + 1 / (self.frame_errors + 1), 1.0))

    @property
    def columns(self) -> dict[str, Any]:
        """A table with a row for each point."""
        columns: dict[str, Any] = {self.channel: self.values}
        if self.modulation_label:
            columns["modulation"] = np.full(len(self.values), self.modulation)
        for name, rate, (low, high) in (("fer", self.fer, self.fer_interval), ("ber", self.ber, self.ber_interval)):
            columns |= {name: rate, f"{name}_low": low, f"{name}_high": high}
        names = ("frames", "frame_errors", "bit_errors", "undetected_errors", "mean_sweeps", "hit_max_frames")
        return columns | {name: getattr(self, name) for name in names}

    def to_frame(self) -> "pandas.DataFrame":
        """The counts and rates as a table.

        Returns
        -------
        pandas.DataFrame
            The `columns`, with a row for each point.
        """
        import pandas

        return pandas.DataFrame(self.columns)

    def plot(self, *quantities: str, ax: "Axes | None" = None, label: str | None = None) -> "Figure":
        """Draw the error rates against the channel's value.

        Parameters
        ----------
        *quantities : str
            "fer", "ber", or by default both.
        ax : matplotlib.axes.Axes, optional
            Where to draw. Runs that share it get a colour each.
        label : str, optional
            This run's name in the legend.

        Returns
        -------
        matplotlib.figure.Figure
            The figure.
        """
        return drawing("waterfall.plot_rates")(self, *quantities, ax=ax, label=label)

    def __repr__(self) -> str:
        points = [
            f"{fer:.3g} at {value:g}" if fer else f"< {high:.2g} at {value:g}"
            for value, fer, high in zip(self.values, self.fer, self.fer_interval[1], strict=True)
        ]
        if (hidden := len(points) - _POINTS_SHOWN) > 0:
            points[_POINTS_SHOWN:] = [f"{hidden} more"]
        channel = f"{self.channel} with {self.modulation_label}" if self.modulation_label else self.channel
        return f"<ErrorRates: {'logical ' * self.logical}FER by {channel}: {', '.join(points)}>"

    def _repr_html_(self) -> str:
        columns = self.columns
        return html_table(repr(self), list(columns), zip(*columns.values(), strict=True), len(self.values))


def _interval(frames: Ints, total: Any, squares: Any, unseen: Any) -> tuple[Floats, Floats]:
    """Bounds on the mean of shares from 0 to 1, given their sum and the sum of their squares.

    Each end adds a frame, with the share 0 or `unseen`, and weights all frames by a flat Dirichlet law. The end is a
    quantile of the beta law with that weighted mean's two moments. On shares of 0 and 1 this is Clopper and Pearson's.
    """

    def end(extra: Any, quantile: float) -> Floats:
        mean = (total + extra) / (frames + 1)
        variance = ((squares + extra**2) / (frames + 1) - mean**2) / (frames + 2)
        with np.errstate(divide="ignore", invalid="ignore"):
            size = mean * (1 - mean) / variance - 1
            ends: Floats = np.where(variance > 0, betaincinv(mean * size, (1 - mean) * size, quantile), mean)
        return ends

    return end(0.0, _TAIL), end(unseen, 1 - _TAIL)
