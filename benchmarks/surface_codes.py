"""The default decoder on surface codes, beside correlated PyMatching and Tesseract's published rates."""

import csv
import gzip
from pathlib import Path

import numpy as np
from timing import Row, best_times, cores, seconds

from cavity import codes

SI1000 = Path(__file__).parents[2] / "shared/data/qec/si1000"
NOISE = (
    "after_clifford_depolarization",
    "before_round_data_depolarization",
    "before_measure_flip_probability",
    "after_reset_flip_probability",
)
SHOTS = {5: 200_000, 9: 100_000, 13: 200_000}


def surface_codes(share=1.0):
    """`share` scales every count of shots."""
    with cores(1):
        for distance, shots in SHOTS.items():
            yield from _beside_pymatching(distance, int(share * shots))
        for distance in (5, 7):
            yield _beside_tesseract(f"surface_d{distance}_Z_p0.002.stim.gz", int(share * 300_000))
        yield _post_selection(int(share * 50_000))


def _memory(distance, p):
    import stim

    noise = dict.fromkeys(NOISE, p)
    return stim.Circuit.generated("surface_code:rotated_memory_z", distance=distance, rounds=distance, **noise)


def _sampled(circuit, count):
    shots, flipped = circuit.compile_detector_sampler(seed=16).sample(count, separate_observables=True)
    return shots.view(np.uint8), flipped


def _failures(predicted, flipped):
    return int((predicted != flipped).any(axis=1).sum())


def _beside_pymatching(distance, count):
    from pymatching import Matching

    circuit = _memory(distance, 0.005)
    model, (shots, flipped) = circuit.detector_error_model(decompose_errors=True), _sampled(circuit, count)
    ours, peer = (
        codes.Decoder(codes.from_stim(model)),
        Matching.from_detector_error_model(model, enable_correlations=True),
    )
    failed = _failures(ours.decode_syndromes(shots).observables, flipped)
    their_failed = _failures(peer.decode_batch(shots, enable_correlations=True), flipped)
    timed, few = shots[: 500_000 // distance**2], shots[:200]
    mine, theirs, mine_singly, theirs_singly = best_times(
        lambda: ours.decode_syndromes(timed).observables,
        lambda: peer.decode_batch(timed, enable_correlations=True),
        lambda: [ours.decode_syndromes(shot).observables for shot in few],
        lambda: [peer.decode(shot, enable_correlations=True) for shot in few],
        rounds=3,
    )
    yield Row(
        f"surface code, d = {distance}, p = 0.005, {count:,} shots",
        f"{failed} ± {failed**0.5:.0f} failures; {seconds(mine / len(timed))} a shot",
        f"correlated PyMatching: {their_failed} ± {their_failed**0.5:.0f}; {seconds(theirs / len(timed))}",
        f"{failed / max(their_failed, 1):.2f}× the failures in {mine / theirs:.1f}× the time",
        "1× in 4×",
        failed <= their_failed and mine <= 4 * theirs,
    )
    yield Row(
        "the same, one shot a call",
        seconds(mine_singly / len(few)),
        f"correlated PyMatching: {seconds(theirs_singly / len(few))}",
        f"{mine_singly / theirs_singly:.1f}× the time",
    )


def _beside_tesseract(file, count):
    import stim

    with (SI1000 / "tesseract.csv").open() as table:
        (published,) = (
            int(row["failures"]) / int(row["shots"]) for row in csv.DictReader(table) if row["circuit"] == file
        )
    circuit = stim.Circuit(gzip.decompress((SI1000 / file).read_bytes()).decode())
    code, (shots, flipped) = codes.from_stim(circuit), _sampled(circuit, count)
    ours, osd = codes.Decoder(code), codes.Decoder(code, codes.OSD())
    failed = _failures(ours.decode_syndromes(shots).observables, flipped)
    mine, theirs = best_times(*(lambda each=each: each.decode_syndromes(shots[:256]) for each in (ours, osd)), rounds=3)
    return Row(
        f"{file.removesuffix('.stim.gz')}, {count:,} shots",
        f"{failed / count:.2e} ± {failed**0.5 / count:.0e} failures a shot; {seconds(mine / 256)}",
        f"Tesseract, published: {published:.2e}; `OSD()`: {seconds(theirs / 256)}",
        f"{failed / count / published:.2f}× the failures in {mine / theirs:.2g}× the time",
        "1.5× in 2×",
        failed / count <= 1.5 * published and mine <= 2 * theirs,
    )


def _post_selection(count):
    circuit = _memory(5, 0.008)
    shots, flipped = _sampled(circuit, count)
    out = codes.Decoder(codes.from_stim(circuit)).decode_syndromes(shots)
    surest = np.argsort(-out.confidence)[: count * 4 // 5]
    kept, failed = _failures(out.observables[surest], flipped[surest]), _failures(out.observables, flipped)
    work = f"the surest 80% of {count:,} shots, d = 5, p = 0.008"
    return Row(work, f"{kept} of {failed} failures", "", f"{kept / failed:.0%}", "20%", 5 * kept <= failed)
