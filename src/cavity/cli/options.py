"""The options that several commands take, and their translation into the library's arguments."""

import math
import os
from collections.abc import Sequence
from dataclasses import fields
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, CallbackParam, Context, Option

import cavity as cv
from cavity.io.text.files import suffix_of


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    UAI = "uai"


class PlainFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


class MethodName(StrEnum):
    AUTO = "auto"
    EXACT = "exact"
    BP = "bp"
    JOIN_GRAPH = "join-graph"
    MINI_BUCKETS = "mini-buckets"
    TREE_REWEIGHTED = "tree-reweighted"
    BOUNDARY_MPS = "boundary-mps"
    TRWS = "trw-s"
    SURVEY_PROPAGATION = "survey-propagation"


class BasicMethodName(StrEnum):
    AUTO = "auto"
    EXACT = "exact"
    BP = "bp"


class Schedule(StrEnum):
    PARALLEL = "parallel"
    SEQUENTIAL = "sequential"
    RESIDUAL = "residual"


class Task(StrEnum):
    MAR = "mar"
    PR = "pr"


_METHODS = dict(
    zip(
        MethodName,
        ("BP", "Exact", "BP", "JoinGraph", "MiniBuckets", "TreeReweighted", "BoundaryMPS", "TRWS", "SurveyPropagation"),
        strict=True,
    )
)
_FORMAT_BY_SUFFIX = {"json": "json", "csv": "csv"} | dict.fromkeys(("uai", "mar", "pr", "map", "mmap"), "uai")
_LONGEST_LIST = 10**6
_BP, _LIMITS, _OUTPUT = "Belief propagation", "Limits", "Output"


def _option(*flags: str, help: str, panel: str | None = None, metavar: str | None = None) -> Any:
    return Option(*flags, help=help, case_sensitive=False, rich_help_panel=panel, metavar=metavar)


def _format_option(kind: type[StrEnum], help: str) -> Any:
    """The default is told by the suffix of --output, which is eager so as to be known by then."""

    def choose(context: Context, param: CallbackParam, value: str) -> str:
        source, output = context.get_parameter_source(param.name or ""), context.params.get("output")
        if output is None or (source is not None and source.name != "DEFAULT"):
            return value
        implied = _FORMAT_BY_SUFFIX.get(suffix_of(output), "")
        return kind(implied) if implied in list(kind) else value

    return Option("--format", help=help, case_sensitive=False, rich_help_panel=_OUTPUT, callback=choose)


def figure_option(*flags: str, help: str, panel: str | None = None) -> Any:
    """A file for a picture, which is checked before the command starts its work."""
    return Option(*flags, help=help, rich_help_panel=panel, metavar="FILE", callback=_prepare_for_figure)


def _prepare_for_figure(path: Path | None) -> Path | None:
    if path is not None:
        from cavity.plot.saving import check_figure_path

        check_figure_path(path)
        # A command opens no window. A notebook that runs it may also have named a backend that only the notebook has.
        os.environ["MPLBACKEND"] = "agg"
    return path


ModelFile = Annotated[
    Path,
    Argument(
        metavar="MODEL",
        help="A UAI, BIF, XMLBIF, NET, XDSL, .fg, CNF, max-cut, QUBO or edge-list file, gzipped or not.",
        show_default=False,
    ),
]
ModelFormat = Annotated[str | None, _option(help="The model's format, if its suffix does not tell.")]
Observations = Annotated[
    list[str] | None,
    _option("--evidence", "-e", metavar="NAME=STATE", help="Observe a variable; NAME=A,B means either. Repeatable."),
]
Interventions = Annotated[
    list[str] | None,
    _option("--do", metavar="NAME=STATE", help="Force a network's node into a state, whatever its causes. Repeatable."),
]
EvidenceFile = Annotated[Path | None, _option(help="A UAI evidence file.")]
Beta = Annotated[float, _option(help="The inverse temperature: every factor is raised to this power.")]
Betas = Annotated[
    str, _option(metavar="LIST", help="Inverse temperatures: FIRST:LAST:COUNT, or numbers with commas between.")
]
Seed = Annotated[int | None, Option(min=0, help="The same seed gives the same answer.")]
Method = Annotated[
    MethodName,
    _option(
        metavar="NAME",
        help=f"One of {', '.join(MethodName)}. auto is exact where that is affordable. "
        "map takes auto, exact, bp, mini-buckets and trw-s.",
    ),
]
BasicMethod = Annotated[BasicMethodName, _option(help="auto is exact where that is affordable, and else an estimate.")]
Ibound = Annotated[int | None, _option(help="The most variables in a cluster of join-graph or mini-buckets.")]
ScheduleOption = Annotated[
    Schedule | None, _option(help="parallel, sequential or residual. Adapts by default.", panel=_BP, metavar="NAME")
]
Damping = Annotated[
    float | None, _option(help="The old message's share, from 0 to below 1. Adapts by default.", panel=_BP)
]
Tol = Annotated[float | None, _option(help="Stop at this relative change of the messages (1e-9).", panel=_BP)]
MaxSweeps = Annotated[int | None, _option(help="Give up after this many sweeps.", panel=_BP)]
TimeLimit = Annotated[float | None, _option(help="Return the best answer that so many seconds allow.", panel=_LIMITS)]
Memory = Annotated[str | None, _option(help="Stay within this, such as 8GB.", panel=_LIMITS)]
Threads = Annotated[int | None, _option(help="All cores by default.", panel=_LIMITS)]
FormatOption = Annotated[Format, _format_option(Format, "All but table give full precision.")]
PlainFormatOption = Annotated[PlainFormat, _format_option(PlainFormat, "json and csv give full precision.")]
Output = Annotated[
    Path | None,
    Option(
        "--output",
        "-o",
        help="Write to this file, not standard output. Without --format, a suffix such as .csv or .json picks it.",
        rich_help_panel=_OUTPUT,
        is_eager=True,
    ),
]
Plot = Annotated[
    Path | None, figure_option("--plot", help="Also draw the answer, as .png, .svg or .pdf.", panel=_OUTPUT)
]
PlotConvergence = Annotated[
    Path | None, figure_option("--plot-convergence", help="Also draw BP's residual at each sweep.", panel=_OUTPUT)
]
Thermodynamics = Annotated[
    bool, _option("--thermodynamics", help="Add the energy, entropy and free energy.", panel=_OUTPUT)
]
Rows = Annotated[Path | None, _option(help="A CSV of evidence, with a column for each variable. Answers every row.")]
Keep = Annotated[
    list[str] | None, _option(metavar="COLUMN", help="Carry this column of --rows to the output. Repeatable.")
]
Targets = Annotated[
    list[str] | None,
    _option("--target", "-t", metavar="NAME", help="Answer for this variable alone, which is quicker. Repeatable."),
]
Over = Annotated[
    list[str] | None,
    _option("--over", "--target", "-t", metavar="NAME", help="Choose this variable; sum the others out. Repeatable."),
]
Projection = Annotated[
    list[str] | None,
    _option("--over", metavar="NAME", help="Print only the count of solutions projected on this variable. Repeatable."),
]
QueryFile = Annotated[Path | None, _option(help="A UAI query file: the variables to choose.")]
TaskOption = Annotated[
    Task | None,
    _option(help="What --format uai writes: the marginals (mar, by default), or log10 Z (pr).", panel=_OUTPUT),
]


def number_list(text: str, option: str) -> list[float]:
    """Read FIRST:LAST:COUNT as evenly spaced numbers, or else numbers separated by commas."""
    try:
        if ":" not in text:
            return [float(word) for word in text.split(",")]
        first, last, count = text.split(":")
        if 1 <= int(count) <= _LONGEST_LIST and math.isfinite(float(last) - float(first)):
            import numpy as np

            return list(np.linspace(float(first), float(last), int(count)).tolist())
    except ValueError:
        pass
    raise ValueError(
        f"{option} takes FIRST:LAST:COUNT with a count from 1 to {_LONGEST_LIST}, or a list like 0.5,1,2; not {text!r}"
    )


def gather_evidence(model: "cv.Model", observations: list[str] | None, file: Path | None) -> dict[Any, Any]:
    evidence = {} if file is None else cv.read_evidence(file, model)
    for observation in observations or []:
        variable, text = _assignment(model, observation, "--evidence")
        states = _states_called(model, variable, text)
        state = set(states) if len(states) > 1 else states[0]
        if evidence.setdefault(variable, state) != state:
            raise ValueError(f"variable {variable!r} is observed twice, as {evidence[variable]!r} and {state!r}")
    return evidence


def intervene(model: "cv.Model", interventions: list[str] | None) -> "cv.Model":
    """The model after --do."""
    forced: dict[Any, Any] = {}
    for intervention in interventions or []:
        variable, text = _assignment(model, intervention, "--do")
        state, *others = _states_called(model, variable, text)
        if others or forced.setdefault(variable, state) != state:
            raise ValueError(f"--do gives variable {variable!r} several states, but can force only one")
    return model.do(forced) if forced else model


def _assignment(model: "cv.Model", given: str, option: str) -> tuple[Any, str]:
    """The variable of NAME=STATE, and the text of its state. Either may have an equals sign of its own."""
    splits = [(given[:n].strip(), given[n + 1 :].strip()) for n, c in enumerate(given) if c == "="]
    if not splits:
        raise ValueError(f"{option} takes NAME=STATE, not {given!r}")
    name, text = next((split for split in splits if _spelled(split[0], model.variables) in model.variables), splits[0])
    return variable_called(model, name), text


def _states_called(model: "cv.Model", variable: Any, text: str) -> list[Any]:
    """The states that commas separate. A state may have commas of its own, so the longest that fits is taken."""
    from cavity.io.text.spellings import Spellings

    states, words, found = model.states(variable), text.split(","), []
    spellings = Spellings(states)
    while words:
        for count in range(len(words), 0, -1):
            if (position := spellings.position(",".join(words[:count]).strip())) is not None:
                break
        found.append(states[model.state_index(variable, words[0].strip()) if position is None else position])
        words = words[count:]
    return list(dict.fromkeys(found))


def gather_targets(model: "cv.Model", names: list[str] | None) -> list[Any] | None:
    return list(dict.fromkeys(variable_called(model, name) for name in names)) if names else None


def variable_called(model: "cv.Model", name: str) -> Any:
    return model.variables[model.index(_spelled(name, model.variables))]


def _spelled(text: str, names: Sequence[Any]) -> Any:
    """The name that `text` spells, or else the text. A file's names can be integers."""
    from cavity.io.text.spellings import Spellings

    position = Spellings(names).position(text)
    return text if position is None else names[position]


def choose_method(text: str, **options: Any) -> Any:
    """Under auto, an option of belief propagation selects it."""
    name = MethodName(text)
    given = {option: getattr(value, "value", value) for option, value in options.items() if value is not None}
    if name is MethodName.AUTO and not given:
        return None
    kind = getattr(cv, _METHODS[name])
    for option in given.keys() - {field.name for field in fields(kind)}:
        homes = [
            home for home in list(MethodName)[1:] if option in (f.name for f in fields(getattr(cv, _METHODS[home])))
        ]
        raise ValueError(f"--{option.replace('_', '-')} is an option of --method {' or '.join(homes)}, not of {name}")
    return kind(**given)
