"""Min-sum in eight bits, beside the `ldpc` package and single precision."""

import math
from functools import partial

import numpy as np
from decoding import DATA, SWEEPS, flips, wimax
from scipy import sparse
from timing import Row, best_times, cores, seconds

from cavity import codes

# A code, a modulation, and an Eb/N0 at which some frames in a hundred fail.
POINTS = (
    ("WIMAX_1440.720", "bpsk", 1.7),
    ("WIMAX_1440.720", "256-qam", 9.6),
    ("WIFI_540_648", "bpsk", 3.7),
    ("WIFI_540_648", "64-qam", 11.2),
    ("10GBPS-ETHERNET_1723_2048", "bpsk", 3.8),
    ("MACKAY_504_1008", "bpsk", 2.0),
    ("CCSDS_64_128", "bpsk", 3.5),
)


def speed():
    import ldpc

    code = wimax()
    # At this flip rate no frame converges, so both sides do every sweep.
    hopeless, options = flips(code, 640, 0.2), {"max_iter": SWEEPS, "bp_method": "minimum_sum"}
    peer = ldpc.BpDecoder(sparse.csr_matrix(code.matrix), error_rate=0.2, ms_scaling_factor=0.8, **options)
    noise = np.random.default_rng(0).normal(0.5, 1, (len(hopeless), code.n))
    with cores(1):
        for schedule in ("layered", "flooding"):
            ours = codes.Decoder(code, codes.MinSum(bits=8, schedule=schedule, max_sweeps=SWEEPS))
            calls = {
                "syndromes": partial(ours.decode_syndromes, hopeless, priors=0.2),
                "LLRs": partial(ours.decode, noise),
            }
            *mine, theirs = best_times(*calls.values(), lambda: [peer.decode(shot) for shot in hopeless[:16]])
            for (name, call), whole in zip(calls.items(), mine, strict=True):
                assert peer.iter == call().sweeps.min() == SWEEPS
                each, ratio = whole / len(hopeless), theirs / 16 * len(hopeless) / whole
                yield Row(
                    f"WiMAX 1440, {SWEEPS} sweeps, 8-bit min-sum, {schedule}, from {name}",
                    f"{seconds(each)} a frame; {SWEEPS * code.matrix.nnz / each:.2g} edges/s",
                    f"`ldpc`, flooding: {seconds(theirs / 16)}",
                    f"{ratio:.0f}× faster",
                    *(("80×", ratio >= 80) if schedule == "layered" else ()),
                )


def accuracy(frames=20_000):
    """The loss is read off single precision's curve, between the point and 0.1 dB below it."""
    for file, modulation, ebn0_db in POINTS:
        code = codes.read(DATA / f"codes/{file}.alist")
        run = partial(codes.simulate, code, modulation=modulation, min_errors=frames, max_frames=frames, rng=2026)
        (fixed,) = run(method=codes.MinSum(bits=8), ebn0_db=ebn0_db).frame_errors
        single, below = run(method=codes.MinSum(), ebn0_db=[ebn0_db, ebn0_db - 0.1]).frame_errors
        yield Row(
            f"{file}, {modulation}, {ebn0_db:g} dB, {frames:,} frames",
            f"8 bits: {fixed} ± {math.sqrt(fixed):.0f} fail",
            f"single precision: {single}, and {below} at 0.1 dB less",
            f"loses {0.1 * math.log(fixed / single) / math.log(below / single):.3f} dB",
            "0.1 dB",
            bool(fixed <= below),
        )


def simulation(frames=20_000):
    run = partial(codes.simulate, wimax(), min_errors=frames, max_frames=frames, rng=0)
    with cores(1):
        for modulation, ebn0_db in (("bpsk", 2.0), ("bpsk", 4.0), ("16-qam", 5.0), ("256-qam", 10.5)):
            fixed, single = best_times(
                *(
                    partial(run, method=codes.MinSum(bits=bits), modulation=modulation, ebn0_db=ebn0_db)
                    for bits in (8, None)
                ),
                rounds=3,
            )
            yield Row(
                f"`simulate`, WiMAX 1440, 8-bit min-sum, {modulation}, {ebn0_db:g} dB",
                f"{frames / fixed:,.0f} frames/s",
                f"single precision {frames / single:,.0f}",
                f"{single / fixed:.1f}× faster",
            )
