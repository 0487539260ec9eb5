import csv
import gzip
import json

import numpy as np
import pytest
from file_checks import as_saved_by_people, save

import cavity as cv
from cavity import codes

# Column 3 and row 3 are empty.
MATRIX = [[1, 1, 0, 0, 1], [0, 1, 0, 1, 1], [0, 0, 0, 0, 0], [1, 0, 0, 0, 1]]
PADDED = "5 4\n3 3\n2 2 0 1 3\n3 3 0 2\n1 4 0\n1 2 0\n0 0 0\n2 0 0\n1 2 4\n1 2 5\n2 4 5\n0 0 0\n1 5 0\n"
UNPADDED = "5 4\n3 3\n2 2 0 1 3\n3 3 0 2\n4 1\n1 2\n\n2\n2 4 1\n5 2 1\n2 4 5\n\n1 5"
QC = "3 2 3\n\n0 1 -1\n2 -1 0\n\n1 0 1\n"


def spellings(text):
    return [
        *as_saved_by_people(text),
        *(text.replace(" ", separator) for separator in ("\t", ",", ";", "   ")),
        "Code 7 of 2024\n# 9 9\n" + text.replace("\n", " # a note\n"),
        gzip.compress(text.encode(), mtime=0),
    ]


def assert_refused(path, line, cause):
    with pytest.raises(cv.FormatError, match=cause) as caught:
        codes.read(path)
    assert (caught.value.path, caught.value.line) == (str(path), line)


@pytest.mark.parametrize("content", [*spellings(PADDED), *spellings(UNPADDED)])
def test_alists_as_people_save_them(tmp_path, content):
    assert codes.read(save(tmp_path, "a.alist", content)).matrix.toarray().tolist() == MATRIX


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        (PADDED, "# nothing\n", None, "empty"),
        ("5 4\n", "5 4 16\n", 1, "starts with a line of two numbers"),
        ("5 4\n", "5000000000000 4\n", 1, "declares 5000000000000 columns.*too short"),
        ("5 4\n", "-5 4\n", 1, "columns must be a whole number"),
        ("3 3\n", "2 3\n", 3, "column 5 has weight 3.*largest weight of 2"),
        ("3 3\n2", "9e15 3\n9e15", 3, "only 4 row"),
        ("3 3 0 2", "3 3 0 1", 3, "add up to 8.*to 7"),
        ("1 2 0\n", "1 0 0\n", 6, "column 2 has weight 2, but this line lists 1"),
        ("1 2 0\n", "1 2 3\n", 6, "column 2 has weight 2, but this line lists 3"),
        ("1 2 0\n", "1 1 0\n", 6, "column 2 lists row 1 twice"),
        ("2 4 5", "2 5 5", 11, "row 2 lists column 5 twice"),
        ("1 2 0\n", "1 5 0\n", 6, "column 2 lists row 5, but the header declares 4"),
        ("2 4 5", "2 4 6", 11, "row 2 lists column 6, but the header declares 5"),
        ("2 4 5", "2 3 5", 8, "column 4 lists row 2.*halves of the file disagree"),
        ("2 4 5", "2 4.5 5", 11, "whole number.*4.5"),
        ("2 4 5", "2 x 5", 11, "not 'x'"),
        ("1 5 0\n", "", 12, "ends before the list of row 4"),
        ("1 5 0\n", "1 5 0\n2\n", 14, "more numbers after"),
    ],
)
def test_a_fault_in_an_alist_gets_its_line(tmp_path, old, new, line, cause):
    assert_refused(save(tmp_path, "a.alist", PADDED.replace(old, new)), line, cause)


@pytest.mark.parametrize("content", spellings(QC))
def test_qc_files_as_people_save_them(tmp_path, content):
    code = codes.read(save(tmp_path, "a.qc", content))
    shifted, zero = [np.roll(np.eye(3), shift, axis=1) for shift in range(3)], np.zeros((3, 3))
    assert (code.matrix.toarray() == np.block([[shifted[0], shifted[1], zero], [shifted[2], zero, shifted[0]]])).all()
    assert np.flatnonzero(code.punctured).tolist() == [3, 4, 5]


def test_without_its_last_line_a_qc_code_sends_every_bit(tmp_path):
    assert codes.read(save(tmp_path, "a.qc", QC.removesuffix("1 0 1\n"))).sent == 9


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("3 2 3", "3 2", 1, "three numbers"),
        ("3 2 3", "2 3 3", 3, "declares 2 block column.*has 3"),
        ("3 2 3", "3 4 3", 1, "declares 4 block row.*3 line"),
        ("3 2 3", "3 2 0", 1, "at least 1"),
        ("3 2 3", "3 2 4000000000000000", 1, "limit of 50000000"),
        ("2 -1 0", "3 -1 0", 4, "from 0 to Z - 1 = 2, not 3"),
        ("2 -1 0", "2 -2 0", 4, "not -2"),
        ("2 -1 0", "nan -1 0", 4, "not nan"),
        ("1 0 1", "1 0", 6, "has 2 number"),
        ("1 0 1", "1 -1 1", 6, "punctured.*not -1"),
    ],
)
def test_a_fault_in_a_qc_file_gets_its_line(tmp_path, old, new, line, cause):
    assert_refused(save(tmp_path, "a.qc", QC.replace(old, new)), line, cause)


def test_the_written_alist_is_padded(tmp_path):
    codes.write(codes.Code(MATRIX), tmp_path / "a.ALIST.gz")
    assert gzip.decompress((tmp_path / "a.ALIST.gz").read_bytes()).decode() == PADDED


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (1, 1), (2, 2), (30, 50)])
@pytest.mark.parametrize("density", [0, 0.1, 1])
def test_any_matrix_survives_writing(tmp_path, rng, shape, density):
    matrix = rng.random(shape) < density
    codes.write(codes.Code(matrix), tmp_path / "a.txt", format="alist")
    assert np.array_equal(codes.read(tmp_path / "a.txt", format="ALIST").matrix.toarray(), matrix)


@pytest.mark.parametrize(
    ("extra", "word"),
    [({"punctured": [1]}, "puncturing"), ({"priors": 0.1}, "priors"), ({"observables": MATRIX}, "observables")],
)
def test_writing_drops_nothing_silently(tmp_path, extra, word):
    path = save(tmp_path, "a.alist", "before")
    with pytest.raises(ValueError, match=f"cannot hold this code's {word}"):
        codes.write(codes.Code(MATRIX, **extra), path)
    assert path.read_text() == "before"


def test_the_wrong_format_says_what_to_do(tmp_path):
    for suffix in ("alist", "qc", "dem", "stim.gz"):
        with pytest.raises(cv.FormatError, match=r"codes\.read"):
            cv.read(tmp_path / f"a.{suffix}")
    assert_refused(tmp_path / "a.uai", None, "not that of a code format")
    with pytest.raises(ValueError, match="format must be one of alist, qc, dem, stim"):
        codes.read(tmp_path / "a.alist", format="mat")
    with pytest.raises(ValueError, match="qc can only be read"):
        codes.write(codes.Code(MATRIX), tmp_path / "a.qc")
    with pytest.raises(TypeError, match="code must be a Code"):
        codes.write(MATRIX, tmp_path / "a.alist")


def test_published_codes_have_their_sizes_and_encode(data, rng):
    rows = list(csv.DictReader((data / "codes" / "matrices.csv").read_text().splitlines()))
    rows.append({"file": "AR4JA_4096_8192.qc", "n": 10240, "checks": 6144, "ones": 30720, "k": 4096, "sent": 8192})
    for row in rows:
        code = codes.read(data / "codes" / row["file"])
        # Only DVB-S2 has no dimension in the table.
        expected = (row["n"], row["checks"], row["ones"], row["k"] or 32400, row.get("sent", row["n"]))
        assert (code.n, code.checks, code.matrix.nnz, code.k, code.sent) == tuple(map(int, expected))
        words = code.encode(rng.integers(2, size=(3, code.k)))
        assert words.any()
        assert not code.syndrome(words).any()
        assert not (code.matrix @ words.T % 2).any()


def test_the_alists_of_the_reported_faults_load(data, tmp_path):
    for case in json.loads((data / "cases.json").read_text()):
        if case["model_format"] == "alist":
            assert codes.read(save(tmp_path, "a.alist", case["model"])).checks == len(case["evidence"])
