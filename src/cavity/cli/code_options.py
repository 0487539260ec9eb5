"""The options that `cavity decode` and `cavity simulate` share."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import cavity as cv

if TYPE_CHECKING:
    from cavity.codes.decoders.engine import Method as DecodingMethod


class DecoderName(StrEnum):
    SUM_PRODUCT = "sum-product"
    MIN_SUM = "min-sum"
    OSD = "osd"
    RELAY = "relay"
    MATCHING = "matching"
    CONSENSUS = "consensus"


class ScheduleName(StrEnum):
    LAYERED = "layered"
    FLOODING = "flooding"


_OPTIONS_OF: dict[DecoderName, set[str]] = {
    DecoderName.SUM_PRODUCT: {"schedule", "max_sweeps"},
    DecoderName.MIN_SUM: {"schedule", "max_sweeps", "scale", "offset", "bits"},
    DecoderName.OSD: {"schedule", "max_sweeps", "scale", "offset", "bits", "osd_order"},
    DecoderName.RELAY: {"scale"},
    DecoderName.MATCHING: set(),
    DecoderName.CONSENSUS: set(),
}


def _option(help: str, **more: Any) -> Any:
    return Option(help=help, case_sensitive=False, rich_help_panel="Decoder", **more)


CodeFile = Annotated[
    Path,
    Argument(
        metavar="CODE",
        help="An .alist, .qc, .dem or .stim file, or a check matrix in .txt, .csv, .npy or .npz; gzipped or not.",
        show_default=False,
    ),
]
CodeFormat = Annotated[str | None, Option(help="The code's format, if its suffix does not tell.")]
Observables = Annotated[
    Path | None, Option(metavar="FILE", help="A matrix with a row for each logical observable, in a code's format.")
]
Method = Annotated[
    DecoderName | None,
    _option(
        "sum-product, min-sum, osd, relay, matching or consensus. By default, what suits the code.", metavar="NAME"
    ),
]
Schedule = Annotated[ScheduleName | None, _option("layered, the default, or flooding.", metavar="NAME")]
MaxSweeps = Annotated[int | None, _option("Give a frame up after this many: 100, or min-sum's 50, or OSD's 80.", min=1)]
Scale = Annotated[float | None, _option("Multiply min-sum's messages by this: 0.8, or 1 with an offset or relay.")]
Offset = Annotated[float | None, _option("Take this off min-sum's messages.")]
Bits = Annotated[int | None, _option("Run min-sum in fixed point, with 6, 7 or 8 bits.", min=6, max=8)]
Window = Annotated[int | None, _option("Decode a long experiment this many rounds at a time.", min=1, metavar="ROUNDS")]
OsdOrder = Annotated[int | None, _option("0, or the order of the combination sweep (10).", min=0)]


def read_code(path: Path, format: str | None, observables: Path | None) -> "cv.codes.Code":
    code = cv.codes.read(path, format=format)
    if observables is None:
        return code
    if code.observables.shape[0]:
        raise ValueError(f"{path} has observables of its own; leave --observables out")
    if (rows := cv.codes.read(observables)).n != code.n:
        raise ValueError(f"{observables} has {rows.n} columns, but the code has {code.n} bits")
    return cv.codes.Code(code.matrix, priors=code.priors, observables=rows.matrix, punctured=code.punctured)


def choose_method(
    code: "cv.codes.Code",
    name: DecoderName | None,
    schedule: ScheduleName | None,
    max_sweeps: int | None,
    scale: float | None,
    offset: float | None,
    bits: int | None,
    osd_order: int | None,
) -> "DecodingMethod | None":
    options = {
        "schedule": schedule and schedule.value,
        "max_sweeps": max_sweeps,
        "scale": scale,
        "offset": offset,
        "bits": bits,
        "osd_order": osd_order,
    }
    given: dict[str, Any] = {option: value for option, value in options.items() if value is not None}
    if name is None and not given:
        return None
    # The options are those of BP, so they select the kind of BP that suits the code.
    named = name or "the default"
    name = name or (DecoderName.RELAY if code.observables.shape[0] else DecoderName.SUM_PRODUCT)
    for option in given:
        if option not in _OPTIONS_OF[name]:
            owners = " or ".join(owner for owner, owned in _OPTIONS_OF.items() if option in owned)
            raise ValueError(f"--{option.replace('_', '-')} is an option of --method {owners}, not of {named}")
    if name is DecoderName.OSD:
        usual = cv.codes.OSD()
        order = given.pop("osd_order", usual.order)
        return cv.codes.OSD(order=order, bp=cv.codes.MinSum(**{"max_sweeps": usual.bp.max_sweeps, **given}))
    if name is DecoderName.SUM_PRODUCT:
        return cv.codes.SumProduct(**{"schedule": "layered", **given})
    kinds = {"min-sum": "MinSum", "relay": "Relay", "matching": "Matching", "consensus": "Consensus"}
    chosen: DecodingMethod = getattr(cv.codes, kinds[name])(**given)
    return chosen
