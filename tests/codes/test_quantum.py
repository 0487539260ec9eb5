import csv
import gzip
import pickle
import subprocess
import sys

import numpy as np
import pytest
import sinter
import stim
from file_checks import as_saved_by_people, save
from numpy.testing import assert_allclose

import cavity as cv
from cavity import codes
from cavity.codes.decoders import sinter_adapter

MODEL = """error(0.1) D0 D1 ^ D1 D2 L0
repeat 2 {
    error[a{tag](0.2) D1 D1 D1  # and { a comment
    repeat 2 {
        error(0.3) D0 L1
        shift_detectors(0, 1) 1
    }
}
error(0) D0
detector(1, 2) D2
logical_observable L2
"""
EFFECTS = ["D0 D2 L0", "D1", "D0 L1", "D1 L1", "D3", "D2 L1", "D3 L1", "D4"]
CIRCUIT = "R 0 1\nX_ERROR(0.1) 0\nX_ERROR(0.2) 1\nM 0 1\nDETECTOR rec[-1] rec[-2]\nOBSERVABLE_INCLUDE(0) rec[-1]\n"


def effects(code):
    names = [f"D{d}" for d in range(code.checks)] + [f"L{k}" for k in range(code.observables.shape[0])]
    columns = np.vstack([code.matrix.toarray(), code.observables.toarray()]).T
    return [" ".join(names[k] for k in np.flatnonzero(column)) for column in columns]


def surface_code(rounds=3, noise=0.008):
    kinds = ("after_clifford_depolarization", "before_measure_flip_probability", "after_reset_flip_probability")
    return stim.Circuit.generated(
        "surface_code:rotated_memory_z", distance=3, rounds=rounds, **dict.fromkeys(kinds, noise)
    )


@pytest.mark.parametrize(
    "content",
    [
        *as_saved_by_people(MODEL),
        MODEL.upper(),
        MODEL.replace(" D", "\tD"),
        "# Müller\n".encode("latin-1") + MODEL.encode(),
        gzip.compress(MODEL.encode(), mtime=0),
    ],
)
def test_models_as_people_save_them(tmp_path, content):
    code = codes.read(save(tmp_path, "a.dem", content))
    assert (effects(code), code.checks, code.observables.shape[0]) == (EFFECTS, 7, 3)
    assert code.priors.tolist() == [0.1, 0.2, 0.3, 0.3, 0.2, 0.3, 0.3, 0]


@pytest.mark.parametrize("content", as_saved_by_people(CIRCUIT))
def test_circuits_as_people_save_them(tmp_path, content):
    code = codes.read(save(tmp_path, "a.stim", content))
    assert dict(zip(effects(code), code.priors, strict=True)) == {"D0": 0.1, "D0 L0": 0.2}


@pytest.mark.parametrize("p", [0, 1e-20, 0.1, 0.5, 0.9, 1])
@pytest.mark.parametrize("q", [0, 1e-30, 0.7, 1])
def test_faults_with_one_effect_merge_where_the_first_stood(p, q):
    model = f"error({p}) D2 D1\nerror(0.25) D0\nerror({q}) D1 D0 ^ D0 D2\nerror(0.125) D1 D2 L0\nerror(0.5) D0 D0"
    code = codes.from_stim(stim.DetectorErrorModel(model))
    assert effects(code) == ["D1 D2", "D0", "D1 D2 L0", ""]
    assert_allclose(code.priors, [p * (1 - q) + q * (1 - p), 0.25, 0.125, 0.5], rtol=1e-14)


def test_stims_sampled_faults_cause_its_sampled_shots():
    model = surface_code().detector_error_model(flatten_loops=True)
    code = codes.from_stim(model)
    shots, flipped, faults = model.compile_sampler(seed=0).sample(500, return_errors=True)
    assert (code.syndrome(faults) == shots).all()
    assert (code.observables @ faults.T.astype(int) % 2 == flipped.T).all()


def test_loops_and_decomposition_change_nothing():
    circuit = surface_code(rounds=20)
    folded = circuit.detector_error_model(decompose_errors=True)
    assert all(mark in str(folded) for mark in ("repeat", "^", "shift_detectors"))
    laws = [
        dict(zip(effects(code), code.priors, strict=True))
        for code in map(codes.from_stim, (circuit.detector_error_model(flatten_loops=True), folded, circuit))
    ]
    assert laws[1] == pytest.approx(laws[0], rel=1e-12)
    assert laws[2] == pytest.approx(laws[0], rel=1e-12)


def test_disjoint_channels_fire_as_in_the_circuit():
    circuit = surface_code(rounds=2, noise=0.02)
    circuit = circuit[:-8] + stim.Circuit("PAULI_CHANNEL_2(" + "0.002, " * 14 + "0.01) 1 3") + circuit[-8:]
    code = codes.from_stim(circuit)
    rows = np.vstack([code.matrix.toarray(), code.observables.toarray()])
    expected = (1 - np.prod(1 - 2 * rows * code.priors, axis=1)) / 2
    fired = circuit.compile_detector_sampler(seed=0).sample(200_000, append_observables=True).mean(axis=0)
    assert_allclose(fired, expected, atol=0.005)


def test_gauge_detectors_need_to_be_asked_for():
    circuit = stim.Circuit("R 0\nH 0\nM 0\nDETECTOR rec[-1]")
    with pytest.raises(cv.FormatError, match=r"non-deterministic detectors.*allow_gauge_detectors"):
        codes.from_stim(circuit)
    assert codes.from_stim(circuit.detector_error_model(allow_gauge_detectors=True)).priors.tolist() == [0.5]


@pytest.mark.parametrize(
    ("name", "text", "line", "cause"),
    [
        ("a.dem", "repeat 2 {\nerror(0.1) D0\n}\nerror(1.5) D0", 4, "probability"),
        ("a.dem", "My model\nerror(0.1) D0", 1, "'My model'"),
        ("a.dem", "error(0.1) D0\nerror(0.1) Dé", 2, "stim cannot read"),
        ("a.dem", "error(0.1) D99999999999999999999", 1, "too large"),
        ("a.dem", "error[open", 1, "tag"),
        ("a.dem", "repeat 2 {\nerror(0.1) D0", None, "Unterminated"),
        ("a.dem", "# nothing", None, "empty"),
        ("a.dem", CIRCUIT, 1, "'R 0 1'"),
        ("a.stim", "R 0\nFOO 0", 2, "Gate not found"),
        ("a.stim", "M 0\nDETECTOR rec[-2]", None, "before the beginning of time"),
    ],
)
def test_stims_errors_become_ours(tmp_path, name, text, line, cause):
    with pytest.raises(cv.FormatError, match=cause) as caught:
        codes.read(save(tmp_path, name, text))
    assert (caught.value.path, caught.value.line) == (str(tmp_path / name), line)


@pytest.mark.parametrize(
    ("name", "text", "what"),
    [
        *((name, "repeat 1000000000000 {\n}", "repeats") for name in ("a.dem", "a.stim")),
        *((name, "repeat 1000 {\n" * 9 + "}\n" * 9, "repeats") for name in ("a.dem", "a.stim")),
        *((name, "repeat 1 {\n" * 10**5 + "}\n" * 10**5, "levels") for name in ("a.dem", "a.stim")),
        ("a.dem", "repeat 1000000 {\n" + "error(0.1) D0\n" * 30 + "}", "unrolled"),
        ("a.stim", "REPEAT 1000000 {\nM" + " 0" * 30 + "\n}", "unrolled"),
        ("a.dem", "error(0.1) D1000000000000", "detectors"),
        ("a.dem", "detector D1000000000000", "detectors"),
        ("a.dem", f"shift_detectors {2**59}\n" * 32 + "error(0.1) D0", "detectors"),
        ("a.dem", "repeat 1000 {\nshift_detectors 1000000\n}", "detectors"),
        ("a.dem", "error(0.1) L4000000000", "observables"),
        ("a.stim", "M 0\nOBSERVABLE_INCLUDE(4000000000) rec[-1]", "observables"),
        ("a.stim", "M 16000000", "qubits"),
    ],
    ids=lambda value: value[:20],
)
def test_a_few_lines_cannot_ask_for_any_size(tmp_path, name, text, what):
    with pytest.raises(cv.TooLargeError, match=f"{what}.*the limit is"):
        codes.read(save(tmp_path, name, text))


def test_published_circuits_have_their_sizes(data):
    rows = list(csv.DictReader((data / "qec" / "circuits.csv").read_text().splitlines()))
    # The others differ from these only in their noise.
    for row in (row for row in rows if "p0.003" in row["file"]):
        code = codes.read(data / "qec" / row["file"])
        found = (code.checks, code.observables.shape[0], code.n, code.matrix.sum(axis=0).max())
        assert found == tuple(int(value) for value in list(row.values())[2:])
    basis_only = codes.read(data / "qec" / "bb_144_12_12_memory_Z_p0.004.basis_only.dem.gz")
    assert basis_only.matrix.shape == (936, 8784)


def test_stim_is_loaded_only_when_needed(monkeypatch, tmp_path):
    with pytest.raises(TypeError, match=r"source must be a stim\.Circuit"):
        codes.from_stim(MODEL)
    monkeypatch.setitem(sys.modules, "stim", None)
    with pytest.raises(cv.CavityError, match=r"cavity\[quantum\]"):
        codes.read(save(tmp_path, "a.dem", MODEL))


@pytest.mark.slow
def test_importing_loads_neither_stim_nor_sinter():
    script = "import sys, cavity.codes as c; c.sinter_decoders(); assert not {'stim', 'sinter'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("name", ["cavity", "cavity-osd", "cavity-relay"])
@pytest.mark.parametrize("count", [0, 150])
def test_packed_shots_are_little_endian_in_any_batches(monkeypatch, name, count):
    monkeypatch.setattr(sinter_adapter, "_BYTES_AT_A_TIME", 1)
    model = stim.DetectorErrorModel("".join(f"error(0.3) D{k} L{(k + 3) % 11}\n" for k in range(19)))
    shots, flipped, _ = model.compile_sampler(seed=0).sample(count, bit_packed=True)
    compiled = pickle.loads(pickle.dumps(codes.sinter_decoders()[name])).compile_decoder_for_dem(dem=model)
    predicted = compiled.decode_shots_bit_packed(bit_packed_detection_event_data=shots)
    assert predicted.dtype == np.uint8
    assert np.array_equal(predicted, flipped)
    with pytest.raises(ValueError, match=r"shape \(shots, 3\)"):
        compiled.decode_shots_bit_packed(bit_packed_detection_event_data=shots[:, :2])


def test_a_sinter_decoder_needs_a_method():
    with pytest.raises(TypeError, match="method must be"):
        codes.SinterDecoder("osd")


@pytest.mark.slow
def test_sinter_collects_error_rates_near_those_of_matching():
    circuit, shots = surface_code(), 10_000
    assert "^" in str(circuit.detector_error_model(decompose_errors=True))
    results = sinter.collect(
        num_workers=1,
        tasks=[sinter.Task(circuit=circuit)],
        decoders=["cavity", "cavity-osd", "cavity-relay", "pymatching"],
        custom_decoders=codes.sinter_decoders(),
        max_shots=shots,
    )
    assert [result.shots for result in results] == [shots] * 4
    errors = {result.decoder: result.errors for result in results}
    # sinter takes no seed. Each count is about 250, so these bounds are over five standard errors away.
    for name in codes.sinter_decoders():
        assert 0.35 < errors[name] / errors["pymatching"] < 1.5


def test_sinter_predicts_observables():
    model = stim.DetectorErrorModel("error(0.1) D0 L0\nerror(0.1) D0 D1\nerror(0.1) D1")
    shots, decoders = np.array([[True, False], [False, True]]), codes.sinter_decoders()
    found = sinter.predict_observables(dem=model, dets=shots, decoder="cavity-osd", custom_decoders=decoders)
    assert found.tolist() == [[True], [False]]
