import gzip
import itertools

import numpy as np
import pytest
from file_checks import as_saved_by_people, assert_refused, save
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


def test_what_numpy_pandas_and_networkx_write(tmp_path):
    pandas, networkx = pytest.importorskip("pandas"), pytest.importorskip("networkx")
    array, path = np.column_stack([EDGES, COUPLINGS]), tmp_path / "a.edges"
    graph = networkx.Graph((i, j, {"weight": w}) for (i, j), w in zip(EDGES, COUPLINGS, strict=True))
    for write in (
        lambda: np.savetxt(path, array, header="i j J"),
        lambda: pandas.DataFrame(array).to_csv(path),
        lambda: pandas.DataFrame(array, columns=["i", "j", "J"]).reset_index().to_csv(path, sep="\t"),
        lambda: networkx.to_pandas_edgelist(graph).to_csv(path),
        lambda: networkx.write_weighted_edgelist(graph, path),
    ):
        write()
        assert cv.read(path).variables == range(4)
        assert_is_chain(cv.read(path))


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


def test_fields_and_lone_spins_have_rows_of_their_own(tmp_path):
    text = "i,j,J,h\n" + ROWS + "3,,,0.5\n1,,,-1\n3,,,0.25\n"
    assert_is_chain(cv.read(save(tmp_path, "a.csv", text)), fields=[0, -1, 0, 0.75])
    assert cv.read(save(tmp_path, "a.csv", text + "4,,,0\n")).variables == range(5)


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", None, "no edges"),
        ("i,j,J\n", None, "no edges"),
        (CLEAN + "3,3,1", 7, "self-loop at 3.*column named h"),
        (CLEAN + "3,1,NaN", 7, "coupling is 'NaN'"),
        (CLEAN + "3,1,strong", 7, "coupling is 'strong'"),
        (CLEAN + "3,1", 7, "coupling is missing"),
        (CLEAN + "3,,1", 7, "second spin is missing"),
        (CLEAN + ",3,1", 7, "first spin is missing"),
        (CLEAN + "3,NA,1", 7, "spin is missing: 'NA'"),
        (CLEAN + "3,1,0,5", 7, "has 4 cells, but line 1 has 3.*decimal comma"),
        (ROWS + CLEAN, 6, "coupling is 'J'"),
        ("0;1;0,5\n1;2;1,5", 1, "decimal comma"),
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
