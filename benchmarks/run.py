"""Print every speed and memory figure beside its rival and its target: `python benchmarks/run.py [PART]...`.

It pins cores and reads /proc, so it needs Linux.
"""

import argparse

import against_peers
import batches
import calibration
import cluster
import curves
import cuts
import decoding
import default_call
import exact
import fixed_point
import formulas
import glasses
import kinds
import lattices
import learning
import limits
import parity
import planar
import plans
import proofs
import random_formulas
import reading
import scaling
import scoreboard
import sequences
import si1000
import start_up
import surface_codes
import targets
import windows
from rich import box
from rich.console import Console
from rich.table import Table

PARTS = {
    "lattices": against_peers.lattices,
    "uai": against_peers.uai_files,
    "chain": against_peers.chain,
    "sequences": sequences.hidden_markov,
    "crf": sequences.chain_gradients,
    "kinds": kinds.distance,
    "networks": exact.networks,
    "targets": targets.targeted_queries,
    "markov": exact.markov_files,
    "rows": exact.evidence_rows,
    "best-rows": batches.best_states_of_rows,
    "images": batches.images,
    "streaming": batches.streamed_rows,
    "reading": reading.bif_files,
    "planning": exact.planning,
    "plans": plans.prepared_queries,
    "learning": learning.em_on_alarm,
    "overheads": plans.overheads,
    "wide": limits.planning,
    "limits": limits.time_limits,
    "sweeps": glasses.sweeps,
    "optima": glasses.optima,
    "gset": glasses.gset,
    "disorder": cluster.disorder,
    "slices": cluster.slices,
    "decoders": decoding.classical,
    "simulation": decoding.simulation,
    "quantum": decoding.quantum,
    "one-shot": decoding.one_shot,
    "fixed-point": fixed_point.speed,
    "fixed-accuracy": fixed_point.accuracy,
    "fixed-simulation": fixed_point.simulation,
    "surface": surface_codes.surface_codes,
    "si1000": si1000.circuits,
    "one-basis": si1000.one_basis,
    "windows": windows.windows,
    "curves": curves.aff3ct,
    "scoreboard": scoreboard.marginals,
    "estimates": scoreboard.denied_exactness,
    "orders": scoreboard.orders,
    "calibration": calibration.calibration,
    "planar": planar.tori,
    "mps": lattices.glass,
    "default": default_call.beside_bp,
    "labels": default_call.labelled_image,
    "map": scoreboard.best_states,
    "cuts": cuts.binary,
    "expansion": cuts.many_labels,
    "proofs": proofs.best_states,
    "gset-minute": glasses.gset_minute,
    "sudoku": formulas.sudokus,
    "assignment": parity.assignment,
    "xorsat": parity.xorsat,
    "counts": formulas.counts,
    "random-sat": random_formulas.random_sat,
    "threads": scaling.threads,
    "size": scaling.size,
    "start-up": start_up.start_up,
}


WITHOUT_DATA = (
    "lattices",
    "chain",
    "sequences",
    "crf",
    "kinds",
    "images",
    "planar",
    "mps",
    "default",
    "labels",
    "planning",
    "overheads",
    "wide",
    "limits",
    "sweeps",
    "cuts",
    "sudoku",
    "assignment",
    "xorsat",
    "random-sat",
    "disorder",
    "slices",
    "threads",
    "size",
    "start-up",
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parts = parser.parse_args().parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()}")

    table, log = Table("Work", "cavity", "Beside", "Ratio", "Target", box=box.MARKDOWN), Console(stderr=True)
    for part in parts:
        log.print(f"{part}...")
        if part not in WITHOUT_DATA and not against_peers.UAI.is_dir():
            log.print("skipped: ../shared/data is not there")
            continue
        for row in PARTS[part]():
            verdict = {True: ": met", False: ": MISSED", None: ""}[row.met if row.met is None else bool(row.met)]
            table.add_row(row.work, row.ours, row.theirs, row.result, row.target + verdict)
            log.print(f"  {row.work}: {row.result}", markup=False)
    Console(width=260).print(table)


if __name__ == "__main__":
    main()
