"""The decoders, beside the `ldpc` and `relay-bp` packages."""

import math
import time
from pathlib import Path

import numpy as np
from scipy import sparse
from timing import Row, best_times, cores, seconds

from cavity import codes

DATA = Path(__file__).parents[2] / "shared/data"
SWEEPS = 50


def wimax():
    return codes.read(DATA / "codes/WIMAX_1440.720.alist")


def flips(code, frames, chance):
    return code.syndrome(np.random.default_rng(0).random((frames, code.n)) < chance)


def classical():
    import ldpc

    code = wimax()
    matrix, edges = sparse.csr_matrix(code.matrix), code.matrix.nnz
    # At this flip rate no frame converges, so both sides do every sweep.
    hopeless = flips(code, 640, 0.2)
    rules = (("min-sum", codes.MinSum, "minimum_sum", 20), ("sum-product", codes.SumProduct, "product_sum", 15))
    with cores(1):
        for name, kind, their_name, target in rules:
            options = {"max_iter": SWEEPS, "bp_method": their_name, "ms_scaling_factor": 0.8}
            peer = ldpc.BpDecoder(matrix, error_rate=0.2, **options)
            for schedule in ("flooding", "layered"):
                ours = codes.Decoder(code, kind(schedule=schedule, max_sweeps=SWEEPS))
                mine, theirs = best_times(
                    lambda ours=ours: ours.decode_syndromes(hopeless, priors=0.2),
                    lambda peer=peer: [peer.decode(shot) for shot in hopeless[:16]],
                )
                assert peer.iter == ours.decode_syndromes(hopeless, priors=0.2).sweeps.min() == SWEEPS
                mine, theirs = mine / len(hopeless), theirs / 16
                yield Row(
                    f"WiMAX 1440, {SWEEPS} sweeps, {name}, {schedule}",
                    f"{seconds(mine)} a frame; {SWEEPS * edges / mine:.2g} edges/s",
                    f"`ldpc`, flooding: {seconds(theirs)}",
                    f"{theirs / mine:.1f}× faster",
                    f"{target}×",
                    theirs >= target * mine,
                )
            for file in ("WIMAX_1440.720", "CCSDS_64_128", "MACKAY_96.3.963"):
                for schedule in ("flooding", "layered"):
                    yield _one_at_a_time(file, name, kind(schedule=schedule, max_sweeps=SWEEPS), options)

    shots, method = flips(code, 4000, 0.2), codes.MinSum()
    decoders = [codes.Decoder(code, method, threads=n) for n in (2, 1)]
    with cores(2):
        two, one = best_times(*(lambda each=each: each.decode_syndromes(shots, priors=0.2) for each in decoders))
    work = "two threads, 4,000 frames of min-sum"
    yield Row(work, seconds(two), f"one thread {seconds(one)}", f"{one / two:.2f}× faster", "1.7×", one >= 1.7 * two)


def _one_at_a_time(file, name, method, their_options, frames=100, chance=0.04):
    import ldpc

    matrix = sparse.csr_matrix(codes.read(DATA / f"codes/{file}.alist").matrix)
    code, peer = codes.Code(matrix, priors=chance), ldpc.BpDecoder(matrix, error_rate=chance, **their_options)
    ours, shots = codes.Decoder(code, method), flips(code, frames, chance)
    mine, theirs = best_times(
        lambda: [ours.decode_syndromes(shot).errors for shot in shots], lambda: [peer.decode(shot) for shot in shots]
    )
    return Row(
        f"one frame a call, {code.n} bits, {name}, {method.schedule}",
        seconds(mine / frames),
        f"`ldpc`, flooding: {seconds(theirs / frames)}",
        f"{theirs / mine:.1f}× faster",
        "2×",
        theirs >= 2 * mine,
    )


def one_shot():
    """The two sides draw different strengths, so hard shots take them different numbers of sweeps."""
    import relay_bp

    method = codes.Relay()
    options = {
        "gamma0": method.first_strength,
        "pre_iter": method.first_sweeps,
        "num_sets": method.legs,
        "set_max_iter": method.leg_sweeps,
        "gamma_dist_interval": method.strengths,
        "stop_nconv": method.solutions,
    }

    def measure(decode, shots):
        decode(shots[0])
        start = time.perf_counter()
        sweeps = [decode(shot) for shot in shots]
        return (time.perf_counter() - start) / len(shots), np.mean(sweeps)

    for noise, count in ((0.001, 300), (0.003, 200), (0.004, 150)):
        code = codes.read(DATA / f"qec/bb_144_12_12_memory_Z_p{noise}.basis_only.dem.gz")
        shots, ours = flips(code, count, code.priors), codes.Decoder(code, method)
        # Single and double precision take it the same time for a sweep.
        peer = relay_bp.RelayDecoderF32(sparse.csr_matrix(code.matrix), error_priors=np.array(code.priors), **options)
        with cores(1):
            mine = measure(lambda shot, ours=ours: ours.decode_syndromes(shot).sweeps, shots)
            theirs = measure(lambda shot, peer=peer: peer.decode_detailed(shot).iterations, shots)
        yield Row(
            f"one shot a call, [[144,12,12]], p = {noise}, Relay",
            f"{seconds(mine[0])}, {mine[1]:.0f} sweeps",
            f"`relay-bp` {seconds(theirs[0])}, {theirs[1]:.0f} sweeps",
            f"{theirs[0] / mine[0]:.1f}× faster",
            "8×",
            theirs[0] >= 8 * mine[0],
        )


def simulation():
    code, frames, rng = wimax(), 20_000, np.random.default_rng(0)
    decoder = codes.Decoder(code, codes.MinSum())
    with cores(1):
        for ebn0_db in (2.0, 4.0):
            variance = 1 / (2 * code.rate * 10 ** (ebn0_db / 10))
            llrs = 2 / variance * (1 + math.sqrt(variance) * rng.standard_normal((frames, code.n), dtype=np.float32))
            options = {"method": codes.MinSum(), "ebn0_db": ebn0_db, "min_errors": frames, "max_frames": frames}
            whole, alone = best_times(
                lambda options=options: codes.simulate(code, **options),
                lambda llrs=llrs: decoder.decode(llrs, keep_llrs=False),
            )
            yield Row(
                f"`simulate`, WiMAX 1440, min-sum, {ebn0_db:g} dB",
                f"{frames / whole:,.0f} frames/s",
                f"the decoder alone {frames / alone:,.0f}",
                f"{alone / whole:.2f} of its throughput",
                "0.5",
                whole <= 2 * alone,
            )


def quantum(shots=20_000, peer_shots=1500):
    import ldpc

    code = codes.read(DATA / "qec/bb_144_12_12_memory_Z_p0.004.basis_only.dem.gz")
    rng, observables = np.random.default_rng(0), code.observables.astype(int)
    faults = np.array([rng.random(code.n) < code.priors for _ in range(shots)])
    syndromes, truth = code.syndrome(faults), codes.Code(observables).syndrome(faults)
    options = {"max_iter": 80, "bp_method": "minimum_sum", "osd_method": "osd_cs", "osd_order": 10}
    peer = ldpc.BpOsdDecoder(
        sparse.csr_matrix(code.matrix), error_channel=[*code.priors], ms_scaling_factor=1.0, **options
    )

    def measure(predict, count):
        predict(syndromes[:2])
        start = time.perf_counter()
        rate = (predict(syndromes[:count]) != truth[:count]).any(axis=1).mean()
        return (time.perf_counter() - start) / count, rate, math.sqrt(rate / count)

    def described(each, rate, error):
        return f"{seconds(each)} a shot, fails {rate:.4f} ± {error:.4f}"

    same_bp = codes.MinSum(scale=1.0, schedule="flooding", max_sweeps=80)
    with cores(1):
        theirs = measure(lambda part: np.array([observables @ peer.decode(shot) % 2 for shot in part]), peer_shots)
        # Each published rate comes from 10,000 shots.
        for name, method, count, published, target in (
            ("Relay", codes.Relay(), shots, 4.4e-3, 10),
            ("OSD, with `ldpc`'s BP", codes.OSD(bp=same_bp), shots // 2, 2.65e-2, 5),
            ("OSD, default", codes.OSD(), shots // 2, 2.65e-2, 5),
        ):
            decoder = codes.Decoder(code, method)
            ours = measure(
                lambda part, decoder=decoder: decoder.decode_syndromes(part, keep_llrs=False).observables, count
            )
            as_good = ours[1] - published <= 2 * math.hypot(ours[2], math.sqrt(published / 10_000))
            yield Row(
                f"[[144,12,12]], p = 0.004, {name}",
                described(*ours),
                f"`ldpc` {described(*theirs)}",
                f"{theirs[0] / ours[0]:.0f}× faster",
                f"{target}×, failing {published:g}",
                as_good and theirs[0] >= target * ours[0],
            )
