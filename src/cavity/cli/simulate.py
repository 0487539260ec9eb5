"""The command `cavity simulate`."""

from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cavity.cli import code_options as c
from cavity.cli import options as o
from cavity.cli import scale_options as s
from cavity.cli.finish import emit, save_plot
from cavity.cli.terminal import progress_bar, tell
from cavity.cli.text import as_csv, as_json, as_table

if TYPE_CHECKING:
    from cavity.codes.simulation.rates import ErrorRates

commands = typer.Typer()


def _channel(help: str) -> Any:
    return typer.Option(metavar="LIST", help=help, rich_help_panel="Channel: FIRST:LAST:COUNT, or numbers with commas")


@commands.command()
def simulate(
    code_file: c.CodeFile,
    ebn0: Annotated[str | None, _channel("Gaussian noise, at these Eb/N0 in dB.")] = None,
    flip: Annotated[str | None, _channel("Flip bits with these probabilities.")] = None,
    erasure: Annotated[str | None, _channel("Erase bits with these probabilities.")] = None,
    modulation: Annotated[
        str, typer.Option(metavar="NAME", help="With --ebn0: bpsk, qpsk, 16-qam, 64-qam or 256-qam.")
    ] = "bpsk",
    min_errors: Annotated[int, typer.Option(min=1, help="End a point once it has this many frame errors.")] = 100,
    max_frames: Annotated[
        int | None, typer.Option(min=1, help="End it here at the latest. A million for a code of 1,000 bits.")
    ] = None,
    seed: o.Seed = None,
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
    threads: s.Workers = None,
    scheduler: s.Scheduler = None,
    checkpoint: s.Checkpoint = None,
    form: o.PlainFormatOption = o.PlainFormat.TABLE,
    output: o.Output = None,
    plot: o.Plot = None,
) -> None:
    """Print a code's frame and bit error rates over a channel, or under a detector error model's own faults.

    If the code has observables, these are the rates of logical failures.
    """
    from cavity.codes.simulation.run import simulate

    lists = {"--ebn0": ebn0, "--flip": flip, "--erasure": erasure}
    points = {flag: o.number_list(text, flag) for flag, text in lists.items() if text is not None}
    if len(points) > 1:
        raise ValueError(f"give one channel, not {' and '.join(points)}")
    where = s.scale_arguments(threads, scheduler, checkpoint, output, plot)
    with progress_bar() as progress:
        code = c.read_code(code_file, code_format, observables)
        if not points and code.priors is None:
            raise ValueError(f"{code_file} has no priors, so it needs a channel: {', '.join(lists)}")
        rates = simulate(
            code,
            method=c.choose_method(code, method, schedule, max_sweeps, scale, offset, bits, osd_order),
            ebn0_db=points.get("--ebn0"),
            flip_probability=points.get("--flip"),
            erasure_probability=points.get("--erasure"),
            modulation=modulation,
            window=window,
            min_errors=min_errors,
            max_frames=max_frames,
            rng=seed,
            threads=where.pop("workers"),
            progress=progress,
            **where,
        )
    emit(_render(rates, form), output)
    save_plot(lambda: rates.plot(label=code_file.name), plot)
    if short := rates.hit_max_frames.sum():
        tell(f"{short} of {len(rates.values)} points ended short of {min_errors} errors; raise --max-frames.", "yellow")


def _render(rates: "ErrorRates", form: o.PlainFormat) -> Iterator[str]:
    columns = rates.columns
    if form is o.PlainFormat.JSON:
        about = {"method": repr(rates.method), "seed": rates.seed, "bits_per_frame": rates.bits_per_frame}
        yield as_json({"channel": rates.channel, "compared": rates.compared} | about | columns)
    elif form is o.PlainFormat.CSV:
        yield from as_csv(columns, zip(*(values.tolist() for values in columns.values()), strict=True))
    else:
        kind = "logical " * rates.logical
        cells = {
            rates.channel: [f"{value:.6g}" for value in rates.values],
            f"{kind}FER": _with_intervals(rates.fer, *rates.fer_interval),
            f"{kind}BER": _with_intervals(rates.ber, *rates.ber_interval),
            "frames": rates.frames.tolist(),
            "errors": rates.frame_errors.tolist(),
            "undetected": rates.undetected_errors.tolist(),
            "sweeps": [f"{sweeps:.1f}" for sweeps in rates.mean_sweeps],
        }
        yield from as_table(lambda: chain([list(cells)], zip(*cells.values(), strict=True)))
        about_run = ", ".join(filter(None, [f"Seed {rates.seed}", str(rates.method), rates.modulation_label]))
        yield f"\n95% intervals. {about_run}.\n"


def _with_intervals(*columns: Any) -> list[str]:
    rows = zip(*columns, strict=True)
    return [f"{rate:.2e} ({low:.1e}, {high:.1e})" if rate else f"< {high:.1e}" for rate, low, high in rows]
