"""The command `cavity decode`."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

import cavity as cv
from cavity.cli import code_options as c
from cavity.cli import options as o
from cavity.cli.finish import UNRELIABLE, emit
from cavity.cli.terminal import progress_bar, tell
from cavity.cli.text import as_csv, as_json, as_table

commands = typer.Typer()

# A model has thousands of possible faults and a shot has few, so an error is written as the places of its ones.
# JSON has no infinities.
_SUREST = 1e9
_SPARSE = "error_positions"


@commands.command()
def decode(
    code_file: c.CodeFile,
    input_file: Annotated[
        Path,
        typer.Argument(
            metavar="INPUT",
            help="Text or CSV with a frame on each line, .npy, .npz or stim's samples; gzipped or not.",
            show_default=False,
        ),
    ],
    syndromes: Annotated[
        bool | None,
        typer.Option(
            "--syndromes/--llrs",
            help="Whether INPUT has rows of 0 and 1, or of ln p(0)/p(1). Syndromes by default if there are priors.",
            show_default=False,
        ),
    ] = None,
    prior: Annotated[
        float | None, typer.Option(min=0, max=1, metavar="P", help="For syndromes: each bit's probability of a flip.")
    ] = None,
    input_format: Annotated[
        str | None, typer.Option(help="text, npy, npz, 01, b8, dets, hits, ptb64 or r8, if the suffix does not tell.")
    ] = None,
    appended_observables: Annotated[
        bool | None, typer.Option(help="Each syndrome ends with its observables, which are ignored.")
    ] = None,
    confidence: Annotated[
        bool, typer.Option("--confidence", help="For syndromes: add how sure each shot's observables are.")
    ] = False,
    code_format: c.CodeFormat = None,
    observables: c.Observables = None,
    method: c.Method = None,
    schedule: c.Schedule = None,
    max_sweeps: c.MaxSweeps = None,
    scale: c.Scale = None,
    offset: c.Offset = None,
    bits: c.Bits = None,
    osd_order: c.OsdOrder = None,
    window: c.Window = None,
    threads: o.Threads = None,
    form: o.PlainFormatOption = o.PlainFormat.TABLE,
    output: o.Output = None,
) -> None:
    """Decode a file of LLRs or syndromes. Exits with 3 if some answer does not meet every check."""
    from cavity.codes.formats.frame_files import read_llrs, read_syndromes

    with progress_bar() as progress:
        code = c.read_code(code_file, code_format, observables)
        has_priors = prior is not None or code.priors is not None
        if syndromes and not has_priors:
            raise ValueError(f"{code_file} has no priors, so --syndromes needs --prior")
        if syndromes is False and prior is not None:
            raise ValueError("--prior is an option of --syndromes, not of --llrs")
        for flag, given in {"--appended-observables": appended_observables, "--confidence": confidence}.items():
            if given and (syndromes is False or not has_priors):
                raise ValueError(f"{flag} is an option of --syndromes, not of --llrs")
        chosen = c.choose_method(code, method, schedule, max_sweeps, scale, offset, bits, osd_order)
        decoder = cv.codes.Decoder(code, chosen, threads=threads, window=window)
        if has_priors and syndromes is not False:
            fired = read_syndromes(input_file, code, input_format, appended=appended_observables)
            shots = decoder.decode_syndromes(fired, priors=prior, keep_llrs=False, progress=progress)
            valid, sweeps = shots.valid, shots.sweeps
            odds = {"confidence": shots.confidence.clip(-_SUREST, _SUREST).round(3).tolist()} if confidence else {}
            answers = ({"observables": shots.observables} if shots.observables.size else {}) | {_SPARSE: shots.errors}
        else:
            frames = decoder.decode(read_llrs(input_file, code, input_format), keep_llrs=False, progress=progress)
            valid, sweeps, answers, odds = frames.valid, frames.sweeps, {"bits": frames.bits}, {}
    emit(_render({"valid": valid.tolist(), "sweeps": sweeps.tolist()} | odds, answers, form), output)
    effort = f", after {sweeps.mean():.1f} sweeps on average" * bool(sweeps.any())
    summary = f"{valid.sum()} of {len(valid)} frames valid{effort}."
    tell(summary, "" if valid.all() else "yellow")
    raise typer.Exit(0 if valid.all() else UNRELIABLE)


def _render(numbers: dict[str, list[Any]], answers: dict[str, Any], form: o.PlainFormat) -> Iterator[str]:
    def records() -> Iterator[dict[str, Any]]:
        for frame in range(len(numbers["valid"])):
            own = {name: rows[frame].nonzero()[0] if name == _SPARSE else rows[frame] for name, rows in answers.items()}
            yield {"frame": frame} | {name: values[frame] for name, values in numbers.items()} | own

    if form is o.PlainFormat.JSON:
        yield '{"frames": [\n'
        yield from (",\n" * (record["frame"] > 0) + as_json(record).rstrip() for record in records())
        yield "\n]}\n"
    elif form is o.PlainFormat.CSV:
        # A spreadsheet would read a run of bits as one number, so each has a column.
        header = ["frame", *numbers]
        for name, rows in answers.items():
            header += [name] if name == _SPARSE else [f"{name.removesuffix('s')}_{j}" for j in range(rows.shape[1])]
        yield from as_csv(header, (_cells(record, join_bits=False) for record in records()))
    else:
        header = ["frame", *numbers, *answers]
        yield from as_table(lambda: chain([header], (_cells(record, join_bits=True) for record in records())))


def _cells(record: dict[str, Any], *, join_bits: bool) -> list[Any]:
    cells: list[Any] = []
    for name, value in record.items():
        if isinstance(value, int | float):
            cells.append(value)
        elif name == _SPARSE:
            cells.append(" ".join(map(str, value.tolist())))
        else:
            cells += [(value + ord("0")).tobytes().decode()] if join_bits else value.tolist()
    return cells
