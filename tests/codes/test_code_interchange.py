"""Codes and shots as ldpc, stim, SciPy, NumPy and pandas write them by default."""

import gzip
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import stim
from file_checks import as_saved_by_people, save
from ldpc.alist import save_alist
from ldpc.codes import hamming_code, rep_code, ring_code
from numpy.testing import assert_array_equal
from scipy import io, sparse

import cavity as cv
from cavity import codes
from cavity.codes.formats.frame_files import read_llrs, read_syndromes

HAMMING = hamming_code(3).toarray()
ROWS = "".join(" ".join(map(str, row)) + "\n" for row in HAMMING)
CIRCUIT = stim.Circuit.generated(
    "surface_code:rotated_memory_z", distance=3, rounds=3, after_clifford_depolarization=0.02
)
SAMPLE_FORMATS = ["01", "b8", "dets", "hits", "ptb64", "r8"]


def named(matrix):
    frame = pd.DataFrame(matrix)
    return frame.rename(index="check {}".format, columns="bit {}".format)


WRITERS = {
    "numpy.txt": np.savetxt,
    "numpy.txt.gz": np.savetxt,
    "numpy.csv": lambda path, x: np.savetxt(path, x, delimiter=",", header="a note"),
    "numpy.npy": np.save,
    "numpy.npz": np.savez,
    "compressed.npz": lambda path, x: np.savez_compressed(path, H=x),
    "pandas.csv": lambda path, x: pd.DataFrame(x).to_csv(path),
    "pandas.tsv": lambda path, x: pd.DataFrame(x).to_csv(path, sep="\t"),
    "named.csv": lambda path, x: named(x).to_csv(path),
    "named.tsv": lambda path, x: named(x).to_csv(path, sep="\t"),
    "named_index.csv": lambda path, x: pd.DataFrame(x).rename_axis("check").to_csv(path),
    "no_index.csv": lambda path, x: named(x).to_csv(path, index=False),
    "semicolons.csv": lambda path, x: pd.DataFrame(x * 1.0).to_csv(path, sep=";", decimal=","),
    **{
        f"{kind}.npz": lambda path, x, kind=kind: sparse.save_npz(path, sparse.coo_array(x).asformat(kind))
        for kind in ("csr", "csc", "coo", "bsr", "dia")
    },
}
BIT_WRITERS = WRITERS | {
    "numbered.csv": lambda path, x: pd.DataFrame(x).to_csv(path, index=False),
    "booleans.csv": lambda path, x: pd.DataFrame(x == 1).to_csv(path),
    "printed.txt": lambda path, x: path.write_text(str(x)),
    "lists.txt": lambda path, x: path.write_text(str(x.tolist()).replace("], ", "],\n")),
    "joined.txt": lambda path, x: np.savetxt(path, x, fmt="%d", delimiter=""),
}


def matrix_in(path, **options):
    return codes.read(path, **options).matrix.toarray()


@pytest.mark.parametrize("name", BIT_WRITERS)
@pytest.mark.parametrize("shape", [(1, 3), (2, 3), (3, 7), (9, 4)])
def test_a_matrix_or_syndromes_come_back_as_they_were_written(name, shape, rng, tmp_path):
    matrix = rng.integers(2, size=shape)
    BIT_WRITERS[name](path := tmp_path / name, matrix)
    assert_array_equal(matrix_in(path), matrix)
    assert_array_equal(read_syndromes(path, codes.Code(np.eye(shape[1]))), matrix)


@pytest.mark.parametrize("name", WRITERS)
def test_llrs_come_back_as_they_were_written(name, rng, tmp_path):
    WRITERS[name](path := tmp_path / name, llrs := rng.normal(size=(4, 7)))
    assert_array_equal(read_llrs(path, codes.Code(HAMMING)), llrs)


@pytest.mark.parametrize("text", [*as_saved_by_people(ROWS), f"Hamming code\n#note\n% more\n{ROWS}// the end\n"])
def test_rows_as_people_save_them(text, tmp_path):
    assert_array_equal(matrix_in(save(tmp_path, "H.TXT", text)), HAMMING)


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (ROWS + "1 0", 4, "has 2 value.*the first has 7"),
        (ROWS.replace("1", "2"), 1, "value 4 is 2"),
        ("O110\n0101\n", 1, "not a number"),
        ("Hx\n1 1\nHz\n1 1\n", 3, "not a number"),
        (",1,0,1\n1,1,0,1\n", 1, "value 1 is ''"),
        ("a,b,c\n1,0,\n0,1,\n", 2, "2 cell.*header above it has 3"),
        ("a,b,c\nn/a,0,1\n", 2, "value 1 is 'n/a'"),
        ("7 3\n3 4\n", 1, "alist"),
        ("XZZXI\nIXZZX\n", None, "no rows of 0s and 1s"),
    ],
)
def test_a_fault_in_the_rows_gets_its_line(text, line, cause, tmp_path):
    with pytest.raises(cv.FormatError, match=cause) as caught:
        codes.read(save(tmp_path, "H.txt", text))
    assert caught.value.line == line


def test_arrays_that_are_no_check_matrix_are_refused_by_name(tmp_path):
    def refused(name, cause, **options):
        with pytest.raises(cv.FormatError, match=cause):
            codes.read(tmp_path / name, **options)

    np.savez(tmp_path / "css.npz", hx=HAMMING, hz=HAMMING)
    refused("css.npz", "one array, but it has hx, hz")
    np.save(tmp_path / "object.npy", sparse.csr_matrix(HAMMING))
    refused("object.npy", "pickled objects.*save_npz")
    save(tmp_path, "pickle.npy", pickle.dumps(HAMMING))
    refused("pickle.npy", "not a .npy array")
    np.save(tmp_path / "twos.npy", HAMMING @ HAMMING.T)
    refused("twos.npy", r"matrix\[0, 0\] is 4")
    parts = {"format": "csr", "data": [1], "indptr": [0, 1]}
    np.savez(tmp_path / "outside.npz", shape=[1, 2], indices=[10**6], **parts)
    refused("outside.npz", "ind(ex|ices)")
    np.savez(tmp_path / "huge.npz", shape=[1, 10**12], indices=[0], **parts)
    refused("huge.npz", "the limit is")
    save(tmp_path, "half.npz", (tmp_path / "css.npz").read_bytes()[:200])
    refused("half.npz", "not a .npy array")
    io.mmwrite(tmp_path / "H.mtx", sparse.coo_array(HAMMING))
    for format in ("txt", "alist", "qc"):
        refused("H.mtx", "Matrix Market", format=format)


@pytest.mark.parametrize("matrix", [HAMMING, hamming_code(4).toarray(), rep_code(5).toarray(), np.ones((1, 4), int)])
def test_ldpcs_alist_gives_its_rows_first(matrix, tmp_path):
    save_alist(path := tmp_path / "H.alist", matrix)
    assert_array_equal(matrix_in(path), matrix)
    assert_array_equal(matrix_in(save(tmp_path, "crlf.alist", path.read_text().replace("\n", "\r\n"))), matrix)


@pytest.mark.parametrize("matrix", [ring_code(5).toarray(), np.vstack([HAMMING, HAMMING[0] ^ HAMMING[1]])])
def test_an_alist_that_makes_sense_either_way_round_needs_a_word(matrix, tmp_path):
    save_alist(path := tmp_path / "H.alist", matrix)
    with pytest.raises(cv.FormatError, match=r"may be transposed.*alist-rows"):
        codes.read(path)
    assert_array_equal(matrix_in(path, format="alist-rows"), matrix)
    assert_array_equal(matrix_in(path, format="alist-columns"), matrix.T)


def test_a_padded_alist_with_redundant_checks_stays_columns_first_if_that_is_a_code(tmp_path):
    def unmarked(matrix):
        codes.write(codes.Code(matrix), path := tmp_path / "H.alist")
        return save(tmp_path, "H.alist", path.read_text().partition("#")[0])

    assert_array_equal(matrix_in(unmarked(np.tile(HAMMING, (3, 1)))), np.tile(HAMMING, (3, 1)))
    with pytest.raises(cv.FormatError, match="7 checks on 3 bits, so it may be transposed"):
        codes.read(unmarked(HAMMING.T))


def test_stims_circuits_and_models_give_one_code(tmp_path):
    expected = codes.from_stim(CIRCUIT)
    CIRCUIT.to_file(tmp_path / "a.stim")
    CIRCUIT.detector_error_model().to_file(tmp_path / "a.dem")
    for name in ("a.stim", "a.dem"):
        code = codes.read(tmp_path / name)
        assert (code.matrix != expected.matrix).nnz == (code.observables != expected.observables).nnz == 0
        assert code.priors == pytest.approx(expected.priors)


@pytest.mark.parametrize("format", SAMPLE_FORMATS)
@pytest.mark.parametrize(("checks", "density"), [(1, 0.5), (8, 0.3), (13, 0.3), (255, 0.002), (700, 0.001)])
@pytest.mark.parametrize("appended", [False, True])
def test_every_sample_format_of_stim_is_read(format, checks, density, appended, rng, tmp_path):
    shots, path = rng.random((128, checks + 2 * appended)) < density, tmp_path / f"shots.{format}"
    stim.write_shot_data_file(data=shots, path=path, format=format, num_detectors=checks, num_observables=2 * appended)
    code = codes.Code(np.ones((checks, 1)), observables=[[1], [1]])
    assert_array_equal(read_syndromes(path, code, appended=appended), shots[:, :checks])
    packed = save(tmp_path, "shots.gz", gzip.compress(path.read_bytes()))
    assert_array_equal(read_syndromes(packed, code, format, appended=appended), shots[:, :checks])


@pytest.mark.parametrize("format", SAMPLE_FORMATS)
def test_the_command_decodes_stims_samples_and_notices_their_observables(format, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    CIRCUIT.to_file("a.stim")
    CIRCUIT.compile_detector_sampler(seed=0).sample_write(384, filepath="all", format=format, append_observables=True)
    shots = stim.read_shot_data_file(path="all", format=format, num_detectors=24, num_observables=1)[:, :24]
    stim.write_shot_data_file(data=shots, path=f"shots.{format}", format=format, num_detectors=24)
    expected = codes.Decoder(codes.from_stim(CIRCUIT), codes.OSD()).decode_syndromes(shots).observables.tolist()

    def decode(*words):
        status, out, err = run("decode", "a.stim", *words, "--method", "osd", "--format", "json")
        return err if status else [frame["observables"] for frame in json.loads(out)["frames"]]

    assert decode(f"shots.{format}") == decode("all", "--input-format", format, "--appended-observables") == expected
    if format == "dets":
        assert decode("all") == expected
    else:
        assert "--appended-observables" in decode("all", "--input-format", format)
        assert "--input-format" in decode("all")
    assert "holds syndromes" in decode(f"shots.{format}", "--llrs")


@pytest.mark.parametrize("text", [*as_saved_by_people("shot D0 D2 L0\nshot\n"), "Run 5\n# note\nSHOT d2 d0 # a\nshot"])
def test_dets_as_people_save_them(text, tmp_path):
    for name in ("shots.dets", "shots.txt"):
        assert read_syndromes(save(tmp_path, name, text), codes.Code(HAMMING)).tolist() == [[1, 0, 1], [0, 0, 0]]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.dets", "shot D0\nshot M1\n", "line 2: M1 is a measurement"),
        ("a.dets", "shot D3\n", "no detector 3 among 3"),
        ("a.dets", "shot D1 D1\n", "listed twice"),
        ("a.dets", "sho D1\nshot\n", "line 1: a line of dets starts with 'shot'"),
        ("a.hits", "0,x\n", "not 'x'"),
        ("a.b8", b"\x01\x09", "shot 1 has more than 3 bits"),
        ("a.b8", b"", "no shots"),
        ("a.r8", b"\x03\x01", "do not add up"),
        ("a.ptb64", bytes(25), "24 bytes each"),
    ],
)
def test_a_fault_in_samples_is_named(name, content, cause, tmp_path):
    with pytest.raises(cv.FormatError, match=cause):
        read_syndromes(save(tmp_path, name, content), codes.Code(HAMMING))


def test_an_index_between_spaces_is_no_bit(tmp_path):
    matrix = [[1, 1, 0], [0, 1, 1]]
    for text in (pd.DataFrame(matrix).to_csv(sep=" "), pd.DataFrame(matrix).to_string()):
        (tmp_path / "h.txt").write_text(text)
        assert codes.read(tmp_path / "h.txt").matrix.toarray().tolist() == matrix


def test_observables_in_quiet_b8_shots_are_noticed(run, tmp_path):
    circuit = stim.Circuit.generated(
        "repetition_code:memory", distance=3, rounds=3, after_clifford_depolarization=0.001
    )
    circuit.to_file(code := tmp_path / "memory.stim")
    sampler = circuit.compile_detector_sampler(seed=0)
    sampler.sample_write(1000, filepath=str(shots := tmp_path / "shots.b8"), format="b8", append_observables=True)
    assert "--no-appended-observables" in run("decode", code, shots)[2]
    assert "1000 of 1000" in run("decode", code, shots, "--appended-observables")[2]
    assert "of 2000" in run("decode", code, shots, "--no-appended-observables")[2]
