"""The default decoder on circuits with all their detectors, beside `OSD()` and Tesseract's published failure rates."""

import csv
import gzip
import math
import time
from pathlib import Path

from timing import Row, cores, seconds

from cavity import codes

DATA = Path(__file__).parents[2] / "shared/data/qec"
SHOTS = {"surface_d5": 50_000, "surface_d7": 50_000, "color_d5": 40_000, "color_d7": 20_000, "bb_72_12_6": 20_000}
GROSS_SHOTS, GROSS_TARGET = 40_000, 5e-4


def circuits(share=1.0):
    import stim

    with open(DATA / "si1000/tesseract.csv") as file:
        published = {row["circuit"]: int(row["failures"]) / int(row["shots"]) for row in csv.DictReader(file)}
    for name, count in (SHOTS | {"bb_144_12_12": GROSS_SHOTS}).items():
        with gzip.open(DATA / "si1000" / (file_name := f"{name}_Z_p0.002.stim.gz"), "rt") as file:
            circuit = stim.Circuit(file.read())
        code, count, best = codes.from_stim(circuit), math.ceil(share * count), published[file_name]
        shots, flipped = circuit.compile_detector_sampler(seed=0).sample(count, separate_observables=True)
        failures, mine = _decoded(code, None, shots, flipped)
        few = max(64, 10**7 // code.n)
        _, theirs = _decoded(code, codes.OSD(), shots[:few], flipped[:few])
        rate, times = (1.5 * best, 2) if name in SHOTS else (GROSS_TARGET, 1)
        yield Row(
            f"{name}, SI1000 noise at 0.002",
            f"{_rate(failures, count)} in {seconds(mine)} a shot",
            f"Tesseract: {best:.2g}; `OSD()`: {seconds(theirs)}",
            f"{failures / count / best:.2f}× the failures, in {mine / theirs:.2f}× the time",
            f"{rate:.2g}, in {times}× the time",
            failures <= rate * count and mine <= times * theirs,
        )


def one_basis(count=5000):
    import stim

    with gzip.open(DATA / "bb_144_12_12_memory_Z_p0.004.basis_only.dem.gz", "rt") as file:
        model = stim.DetectorErrorModel(file.read())
    code, (shots, flipped, _) = codes.from_stim(model), model.compile_sampler(seed=0).sample(count)
    (failures, mine), (missed, theirs) = (_decoded(code, each, shots, flipped) for each in (None, codes.Relay()))
    yield Row(
        "gross code, one basis, noise at 0.004",
        f"{_rate(failures, count)} in {seconds(mine)} a shot",
        f"`Relay()`: {_rate(missed, count)} in {seconds(theirs)}",
        f"{failures} failures against {missed}, in {mine / theirs:.2f}× the time",
        "no more failures or time",
        failures <= missed and mine <= theirs,
    )


def _decoded(code, method, shots, flipped):
    """The failures, and the time a shot."""
    decoder = codes.Decoder(code, method, threads=1)
    decoder.decode_syndromes(shots[:16])
    with cores(1):
        start = time.perf_counter()
        predicted = decoder.decode_syndromes(shots, keep_llrs=False).observables
        spent = time.perf_counter() - start
    return int((predicted != flipped).any(axis=1).sum()), spent / len(shots)


def _rate(failures, count):
    return f"{failures / count:.2g} ± {math.sqrt(max(failures, 1)) / count:.1g}"
