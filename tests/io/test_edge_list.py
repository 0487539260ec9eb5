import gzip
import itertools

import numpy as np
import pytest
from file_checks import as_saved_by_people, assert_refused, eliminate, save
from numpy.testing import assert_allclose

import cavity as cv

ROWS = "0,1,0.5\n2,1,-2\n2,3,1.25\n1,0,1\n0,3,0\n"
CLEAN = "i,j,J\n" + ROWS
EDGES, COUPLINGS = [[0, 1], [1, 2], [2, 3]], [1.5, -2, 1.25]
STATES = np.array(list(itertools.product([0, 1], repeat=4)))


def assert_is_chain(model, couplings=COUPLINGS, fields=0.0):
    assert_allclose(model.log_weight(STATES), cv.ising(EDGES, couplings, fields=fields).log_weight(STATES))
    assert (type(model.factors[0]), len(model.factors[0])) == (cv.Ising, 3)


def reordered(header, order):
    return header + "\n" + "".join(",".join(row.split(",")[n] for n in order) + "\n" for row in ROWS.split())


@pytest.mark.parametrize(
    "content",
    [
        *as_saved_by_people(CLEAN),
        *as_saved_by_people(ROWS),
        *(text.replace(",", separator) for text in (CLEAN, ROWS) for separator in (";", "\t", " ", "   ", " , ", "|")),
        *(
            f"{header}\n{ROWS}"
            for header in ("I,J,J", "I,J,j", "i,j,j", "Source,TARGET,Weight", "u,v,J", "p1,p2,J", "# i,j,J")
        ),
        *(f"{title}\n{text}" for title in ("A glass of 4 spins", "Glass,,\n,,", "sep=,") for text in (CLEAN, ROWS)),
        CLEAN.replace("-", "−"),
        *(text.replace(",", separator).replace(".", ",") for text in (CLEAN, ROWS) for separator in ";\t"),
        reordered("# J i j", [2, 0, 1]),
        "i,j,J\n0,1,1.5\n1,0,1.5\n1,2,-2\n2,1,-2\n3,2,1.25\n2,3,1.25\n",
        *as_saved_by_people(
            "# a note\n0 1 {'weight': 1.5}\n1 2 {'J': -2, 'kind': 'a'}\n2 3 {'weight': np.float64(1.25)}"
        ),
        "Saved,2024\n" + CLEAN,
        "A glass, with 4 spins\n" + CLEAN.replace(",", " "),
        reordered("J,i,j", [2, 0, 1]),
        reordered("to,coupling,from", [1, 2, 0]),
        CLEAN.replace("\n", ",,\n") + ",,,,\n",
        CLEAN.replace("-2\n", "-2 # strong\n% 5,6,7\n"),
        "Source,Target,Weight,Type\n" + ROWS.replace("\n", ",Undirected\n"),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
def test_lists_as_people_save_them(tmp_path, content):
    model = cv.read(save(tmp_path, "a.csv", content))
    assert model.variables == range(4)
    assert_is_chain(model)


@pytest.mark.parametrize("header", ["", "source,target\n", "person,friend\n"])
def test_couplings_default_to_one(tmp_path, header):
    assert_is_chain(cv.read(save(tmp_path, "a.csv", header + "0,1\n1,2\n2,3\n")), 1.0)


@pytest.mark.parametrize("header", ["", "i,j,J\n"])
@pytest.mark.parametrize(
    "spins",
    [
        (1, 2, 3, 4),
        (-3, 7, 10**6, 10**30),
        ("u", "v", "NA", "New York"),
        ("1_10", "11_0", "é", "(0, 1)"),
        (5, "hub", 0, "x"),
    ],
)
def test_the_spins_are_those_that_the_file_names(tmp_path, header, spins):
    rows = "".join(f'"{spins[i]}","{spins[j]}",{w}\n' for (i, j), w in zip(EDGES, COUPLINGS, strict=True))
    model = cv.read(save(tmp_path, "a.csv", header + rows))
    assert model.variables == spins
    assert_is_chain(model)


def test_numbers_are_sorted_and_names_are_not(tmp_path):
    assert cv.read(save(tmp_path, "a.tsv", "10\t9\n9.0\t02\n")).variables == (2, 9, 10)
    assert cv.read(save(tmp_path, "a.tsv", "w\tv\nu\tv\nu\tw\n")).variables == ("w", "v", "u")


@pytest.mark.parametrize(
    ("text", "log_z"),
    [("1 1 0.2\n3 3 -0.4\n1 2 0.5\n2 3 -1.25", 2.962094), ("0 1 {'weight': 0.5}\n1 2 {'weight': -1.0}", 2.633337)],
)
def test_the_diagonal_holds_fields_and_a_dict_a_weight(tmp_path, text, log_z):
    assert np.log(eliminate(cv.read(save(tmp_path, "a.edges", text)), {})) == pytest.approx(log_z, abs=1e-6)


def test_fields_and_lone_spins_have_rows_of_their_own(tmp_path):
    text = "i,j,J,h\n" + ROWS + "3,,,0.5\n1,,,-1\n3,,,0.25\n"
    assert_is_chain(cv.read(save(tmp_path, "a.csv", text)), fields=[0, -1, 0, 0.75])
    assert cv.read(save(tmp_path, "a.csv", text + "4,,,0\n")).variables == range(5)


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", None, "no edges"),
        ("i,j,J\n", None, "no edges"),
        ("0,1\n3,3", 2, "self-loop at 3.*column named h"),
        ("0,1,0.5\n1,0,2", 1, "both directions.*another coupling"),
        ("0,1,1\n1,0,1\n1,2,1\n2,1,1\n2,3,1", 5, "both directions.*missing"),
        ("0 1 2\n1 0 3\n2 3 0", 1, "edges or a matrix"),
        (",0,1,2\n0,0.0,1.0,2.0\n1,1.0,0.0,0.5\n2,2.0,0.5,0.0", 2, "edges or a matrix"),
        (",a,b\na,0,2\nb,2,0", 2, "same names, as in a matrix"),
        ("3 3 2\n1 2 0.5\n2 3 1", 1, "a matrix's size"),
        ("# source target time\n0 1 1999", 1, "'time', holds numbers"),
        ("0 1 {'cost': 2}", 1, "'cost' is a number"),
        ("0 1 {'weight': 2, 'J': 1}", 1, "could both be the coupling"),
        ("0 1 {'weight': f(2)}", 1, "not plain values"),
        ("0 1 {}\n1 2 0.5", 2, "but not this one"),
        ("New York Paris {}", 1, "not two nodes"),
        ("a;b;1,250\nb;c;2,500", 1, "thousands marks"),
        ("a;b;0.5\nb;c;0,5", 2, "decimal comma"),
        ("*Vertices 2\n1 2 1", 1, "Pajek"),
        ("c a graph\np edge 2 1\ne 1 2", 2, "DIMACS graph"),
        (CLEAN + "3,1,NaN", 7, "coupling is 'NaN'"),
        (CLEAN + "3,1,strong", 7, "coupling is 'strong'"),
        (CLEAN + "3,1", 7, "coupling is missing"),
        (CLEAN + "3,,1", 7, "second spin is missing"),
        (CLEAN + ",3,1", 7, "first spin is missing"),
        (CLEAN + "3,NA,1", 7, "spin is missing: 'NA'"),
        (CLEAN + "3,1,0,5", 7, "has 4 cells, but line 1 has 3.*decimal comma"),
        (ROWS + CLEAN, 6, "coupling is 'J'"),
        ("0 1 0,5\n1 2 1,5", 1, "decimal comma"),
        ("0.5,0,1", 1, "'0.5' is not a spin"),
        ("0,0,1,0.5", 1, "4 cell.*add a header"),
        ("4 2\n1 2 1\n3 4 1", 2, "maxcut"),
        ("i,j,J,h\n0,1,1,1", 2, "two spins and a field"),
        ("i,j,J,weight\n0,1,1,1", 1, "'J' and 'weight' could both be the coupling"),
        ("i,j,k,J\n0,1,2,1", 1, "column 3, 'k', holds numbers or spins"),
        ("i,j,k\na,b,c\nc,a,b", 1, "column 3, 'k', holds numbers or spins"),
        ("i,weight\n0,1", 1, "two columns of spins"),
        ("person,friend\nann,bo\nbo,cy", 1, "could be a header or an edge"),
        ("u,v\nv,w", 1, "could be a header or an edge"),
        ("a,b,oops\nb,c,1", 1, "could be a header or an edge"),
        ("a,b\nb,c,1", 1, "could be a title or an edge"),
        ("0,1,2\n0,1,0.5\n1,2,1.0\n2,3,1.5", 1, "could be a header or an edge"),
        ('a,b\nb,"c\nc,d\n', 2, "quote left open"),
        (b"i,j\na,caf\xe9", 2, "not UTF-8"),
    ],
)
def test_a_fault_or_a_doubt_gets_its_line(tmp_path, text, line, cause):
    assert_refused(save(tmp_path, "a.csv", text), line, cause)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("New York Boston 2.0\nBoston Oslo 0.5\nOslo Bern 1.0\n", "line 1: this row could be a title or an edge"),
        ("source,target\n#ai,#ml\nbob,#ml\nbob,al\n", "line 2: this row could be a comment or an edge"),
        ("0 1 {}\n1 1 {}\n1 2 {}\n", "line 2: the edge is a self-loop"),
    ],
)
def test_no_edge_is_lost_or_invented(tmp_path, text, cause):
    (tmp_path / "bonds.edges").write_text(text)
    with pytest.raises(cv.FormatError, match=cause):
        cv.read(tmp_path / "bonds.edges")
