"""Error rates beside AFF3CT's published curves."""

import csv
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats
from timing import Row, seconds

from cavity import codes
from cavity.codes.simulation.run import simulate
from cavity.plot.saving import save_figure

CODES = Path(__file__).parents[2] / "shared" / "data" / "codes"
PICTURE = Path(__file__).parents[1] / "docs" / "images" / "aff3ct.png"
CHANNELS = {"AWGN": "ebn0_db", "BSC": "flip_probability", "BEC": "erasure_probability"}
SCHEDULES = {"BP_FLOODING": "flooding", "BP_HORIZONTAL_LAYERED": "layered", "BP_PEELING": "layered"}
# AFF3CT gives erased bits tiny LLRs of alternating sign. Min-sum then guesses its way out of some stopping sets.
UNLIKE = {"BEC_N576_K288_hlayered_NMS_i100_WiMAX.csv": "none: AFF3CT guesses erased bits"}
PICTURED = {
    "AWGN_N8000_K4000_flooding_SPA_i20_MacKay.csv": "MacKay (8000, 4000), sum-product",
    "AWGN_N576_K288_hlayered_NMS_i100_WiMAX.csv": "WiMAX (576, 288), min-sum",
    "AWGN_N2048_K1723_hlayered_SPA_i100_eth_10Gbps.csv": "Ethernet (2048, 1723), sum-product",
    "AWGN_N128_K64_hlayered_SPA_i50_CCSDS.csv": "CCSDS (128, 64), sum-product",
    "AWGN_N648_K540_hlayered_NMS_i10_Wi-Fi.csv": "Wi-Fi (648, 540), min-sum",
}
# Among 250 sound points, one passes this in about one run of 60.
LARGEST_Z = 4


def aff3ct(*, lowest_fer=1e-4, point_seconds=60, picture=PICTURE, only=""):
    """A row for each curve with `only` in its name. A later point that would take over `point_seconds` is skipped."""
    drawn = {}
    for curve in table(CODES / "curves" / "index.csv"):
        if (
            curve["schedule"] not in SCHEDULES
            or curve["rule"] not in ("SPA", "NMS", "STD")
            or only not in curve["curve"]
        ):
            continue
        code, channel = codes.read(CODES / curve["matrix"]), CHANNELS[curve["channel"]]
        method, published = method_of(curve), points_of(curve, lowest_fer)

        def run(values, code=code, method=method, channel=channel, **limits):
            return simulate(code, method=method, rng=0, **{channel: values}, **limits)

        quick = np.array([time_for(run, *point) <= point_seconds for point in published])
        quick[0] = True
        values, frames, errors = published[quick].T
        start = time.perf_counter()
        rates = run(values, max_frames=int(1000 / lowest_fer))
        took, scores = time.perf_counter() - start, z_scores(rates.frame_errors, rates.frames, errors, frames)
        worst, skipped = np.abs(scores).argmax(), ", ".join(f"{value:g}" for value in published[~quick, 0])
        yield Row(
            f"{curve['curve'].removesuffix('.csv')}: {len(values)} points" + f", skipping {skipped}" * bool(skipped),
            f"FER {rates.fer[-1]:.2e} at {values[-1]:g}; {seconds(took)} in all",
            f"AFF3CT {errors[-1] / frames[-1]:.2e}",
            f"worst z {scores[worst]:+.1f} at {values[worst]:g}, mean {scores.mean():+.1f}",
            UNLIKE.get(curve["curve"], f"|z| < {LARGEST_Z}"),
            None if curve["curve"] in UNLIKE else abs(scores[worst]) < LARGEST_Z,
        )
        if curve["curve"] in PICTURED:
            drawn[PICTURED[curve["curve"]]] = rates, errors / frames
    if drawn:
        draw(drawn, picture)


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def method_of(curve):
    options = {
        "schedule": SCHEDULES[curve["schedule"]],
        "max_sweeps": int(curve["iterations"]),
        "early_stop": curve["syndrome_stop"] == "on",
    }
    if curve["rule"] == "SPA":
        return codes.SumProduct(**options)
    # On erasures, min-sum of any scale is peeling.
    return codes.MinSum(scale=float(curve["normalize"] or 1), **options)


def points_of(curve, lowest_fer):
    """Rows of (the channel's value, frames, frame errors)."""
    rows = table(CODES / "curves" / curve["curve"])
    points = np.array([[next(iter(row.values())), row["frames"], row["frame_errors"]] for row in rows], dtype=float)
    return points[points[:, 2] >= lowest_fer * points[:, 1]]


def time_for(run, value, frames, errors):
    """How long 100 errors would take, judging by a pilot run of a fiftieth of their frames."""
    needed, start = 100 * frames / errors, time.perf_counter()
    pilot = run(value, max_frames=max(int(needed / 50), 16))
    return (time.perf_counter() - start) * needed / pilot.frames[0]


def z_scores(errors, frames, their_errors, their_frames):
    """Fisher's exact test with mid-p, as a normal deviate that is positive where our rate is the higher."""
    law = stats.hypergeom(*np.array([frames + their_frames, errors + their_errors, frames], dtype=np.int64))
    below, above = (tail + law.pmf(errors) / 2 for tail in (law.cdf(errors - 1), law.sf(errors)))
    return np.where(below < above, stats.norm.ppf(below), stats.norm.isf(above))


def draw(runs, path):
    figure, ax = plt.subplots(figsize=(7.5, 5), layout="constrained")
    theirs = np.concatenate([(rates.values, fer) for rates, fer in runs.values()], axis=1)
    ax.plot(*theirs, "x", color="black", ms=6, zorder=4, label="AFF3CT")
    for label, (rates, _) in runs.items():
        rates.plot("fer", ax=ax, label=label)
    ax.set_title("cavity beside the reference curves of A. Cassagne and the AFF3CT team", fontsize=11)
    ax.set_ylim(bottom=theirs[1].min() / 100)
    save_figure(figure, path)
    plt.close(figure)
