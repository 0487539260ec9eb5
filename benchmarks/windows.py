"""Long memory experiments in sliding windows, beside decoding them as one block."""

import gzip
import math
import time
from pathlib import Path

import numpy as np
from scipy import sparse
from timing import Row, best_times, cores, seconds

from cavity import codes

DATA = Path(__file__).parents[2] / "shared/data"
NOISES = (
    "after_clifford_depolarization",
    "after_reset_flip_probability",
    "before_measure_flip_probability",
    "before_round_data_depolarization",
)


def surface(rounds, noise=0.003):
    import stim

    kind = "surface_code:rotated_memory_z"
    return codes.from_stim(stim.Circuit.generated(kind, distance=5, rounds=rounds, **dict.fromkeys(NOISES, noise)))


def bicycle(rounds, noise=0.005):
    """[[72,12,6]] with bit flips on the qubits and on the measurements. The last round is measured perfectly."""
    hx, hz = codes.bivariate_bicycle(6, 6, "x^3 + y + y^2", "y^3 + x + x^2")
    logicals, checks = codes.css(hx, hz).logical_z, hz.shape[0]
    steps = sparse.eye_array(rounds + 1, rounds) + sparse.eye_array(rounds + 1, rounds, k=-1)
    flips, misreadings = sparse.kron(sparse.eye_array(rounds + 1), hz), sparse.kron(steps, sparse.eye_array(checks))
    observables = sparse.hstack([logicals] * (rounds + 1) + [sparse.csr_array((12, rounds * checks))])
    times = np.arange(rounds + 1).repeat(checks)
    return codes.Code(sparse.hstack([flips, misreadings]), priors=noise, observables=observables, rounds=times)


def bicycle_circuit(rounds):
    import stim

    text = gzip.decompress((DATA / "qec/si1000/bb_72_12_6_Z_p0.002.stim.gz").read_bytes()).decode()
    return codes.from_stim(stim.Circuit(text.replace("REPEAT 5", f"REPEAT {rounds - 1}")))


def sampled(code, shots, seed=0):
    """Syndromes and observables. A fault that is drawn a Poisson number of times is odd with just its prior."""
    rng = np.random.default_rng(seed)
    faults = np.arange(code.n).repeat(rng.poisson(-shots * np.log1p(-2 * code.priors) / 2))
    places = rng.integers(shots, size=len(faults)), faults
    errors = sparse.csr_array((np.ones(len(faults), np.uint8), places), shape=(shots, code.n))
    return [(errors @ matrix.T).toarray(order="C") & 1 for matrix in (code.matrix, code.observables)]


def failed(decoder, shots, flipped):
    start = time.process_time()
    wrong = (decoder.decode_syndromes(shots, keep_llrs=False).observables != flipped).any(axis=1)
    return wrong, (time.process_time() - start) / len(shots)


def windows():
    cases = (
        ("surface code, d = 5, p = 0.003", surface, 10, 2000, 200),
        ("[[72,12,6]], flips and misreadings at 0.005", bicycle, 8, 1000, 100),
        ("[[72,12,6]], SI1000 circuit at 0.002", bicycle_circuit, 8, 0, 8),
    )
    with cores(1):
        for name, make, window, compared, timed in cases:
            short, long = make(100), make(1000)
            decoders = [codes.Decoder(code, window=window) for code in (short, long)]
            inputs = [(decoder, *sampled(decoder.code, timed)) for decoder in decoders]
            times = best_times(*(lambda own=own: failed(*own) for own in inputs), rounds=2)
            # The ends of a run are quicker than its middle, so linear time gives a little over ten.
            ratio = times[1] / times[0]
            yield Row(
                f"{name}, windows of {window}: time",
                f"1,000 rounds: {seconds(times[1] / timed)} a shot",
                f"100 rounds: {seconds(times[0] / timed)}",
                f"{ratio:.1f}×",
                "10×, within a tenth",
                ratio <= 11,
            )
            if compared:
                shots = sampled(long, compared, seed=1)
                (ours, _), (whole, whole_time) = failed(decoders[1], *shots), failed(codes.Decoder(long), *shots)
                ratio, error = ours.sum() / whole.sum(), math.sqrt((ours != whole).sum()) / whole.sum()
                yield Row(
                    f"{name}, windows of {window}: failures in {compared} shots of 1,000 rounds",
                    f"{ours.sum()}",
                    f"one block: {whole.sum()}, in {seconds(whole_time)} a shot",
                    f"{ratio:.2f} ± {error:.2f} times as many",
                    "at most 1.2",
                    bool(ratio <= 1.2),
                )
