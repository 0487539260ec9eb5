import csv
import gzip
import itertools
import math

import numpy as np
import pytest
from file_checks import as_saved_by_people, assert_refused, save

import cavity as cv
from cavity.models.spin_models import cut_weight

CLEAN = "5 6 \n1 2 3\n3 2 -1.5\n1 3 0\n2 1 4\n3 4 2e0\n1 4 1\n"
EDGES = [(0, 1, 7), (1, 2, -1.5), (2, 3, 2), (0, 3, 1)]
STATES = np.array(list(itertools.product([0, 1], repeat=5)))


@pytest.mark.parametrize(
    "content",
    [
        *as_saved_by_people(CLEAN),
        *(CLEAN.replace(" ", separator) for separator in ("\t", ",", ";", "   ")),
        "Graph 7 of 2024\n2024-01-02\n% 9 9\n" + CLEAN.replace("4\n", "4 # again\n"),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
def test_graphs_as_people_save_them(tmp_path, content):
    model = cv.read(save(tmp_path, "a.txt", content))
    cuts = sum(w * (STATES[:, i] != STATES[:, j]) for i, j, w in EDGES)
    assert (model.variables, [len(block) for block in model.factors]) == (range(5), [4])
    assert cut_weight(model, STATES).tolist() == cuts.tolist() == ((8.5 + model.log_weight(STATES)) / 2).tolist()


def test_edges_in_both_directions_count_once_if_the_header_says_so(tmp_path):
    rows = "".join(f"{i + 1} {j + 1} {w}\n{j + 1} {i + 1} {w}\n" for i, j, w in EDGES)
    cuts = sum(w * (STATES[:, i] != STATES[:, j]) for i, j, w in EDGES)
    assert cut_weight(cv.read(save(tmp_path, "a.txt", "5 4\n" + rows)), STATES).tolist() == cuts.tolist()
    assert_refused(save(tmp_path, "a.txt", "5 8\n" + rows), 1, "both directions.*write 4")


def test_suffixes_and_the_formats_name(tmp_path):
    for suffix in ("mc", "GSET", "rud", "txt.gz"):
        assert len(cv.read(save(tmp_path, f"a.{suffix}", CLEAN)).variables) == 5
    assert len(cv.read(save(tmp_path, "g05_60.0", CLEAN), format="maxcut").variables) == 5


@pytest.mark.parametrize("text", ["3 0", "3 2\n1 2 1\n2 1 -1"])
def test_a_graph_without_bonds_has_free_spins(tmp_path, text):
    model = cv.read(save(tmp_path, "a.txt", text))
    assert (model.factors, cut_weight(model, [0, 1, 0])) == ((), 0)
    assert cv.partition_function(model).log_z == pytest.approx(3 * math.log(2))


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("5 6 \n", "", 1, "starts with a line of two numbers.*name the format"),
        ("5 6", "5 7", 1, "declares 7 edge.*has 6"),
        ("5 6", "5 4", 6, "declares 4 edge.*has 6"),
        ("5 6", "2000000000 6", 1, "limit of 1000000"),
        ("5 6", "-5 6", 1, "vertices must be a whole number"),
        ("3 4 2e0", "3 6 2", 6, "6 is not a vertex.*1 to 5"),
        ("3 4 2e0", "0 4 2", 6, "0 is not a vertex"),
        ("3 4 2e0", "3 1.5 2", 6, "1.5 is not a vertex"),
        ("3 4 2e0", "3 3 2", 6, "self-loop at vertex 3"),
        ("2e0", "NaN", 6, "weight is NaN"),
        ("2e0", "1e999", 6, "weight is 1e999"),
        ("2e0", "heavy", 6, "not 'heavy'"),
        ("2e0\n1", "\n2 1", 6, "has 2 number"),
        ("-1.5", "-1,5", 3, "has 4 number.*decimal comma"),
    ],
)
def test_a_fault_gets_its_line(tmp_path, old, new, line, cause):
    assert_refused(save(tmp_path, "a.txt", CLEAN.replace(old, new)), line, cause)


@pytest.mark.parametrize("model", [cv.ising([[0, 1]], fields=1), cv.ising([[0, 1, 2]]), cv.potts([[0, 1]], q=2)])
def test_only_ising_pairs_have_a_cut(model):
    with pytest.raises(ValueError, match="model must have Ising pairs only"):
        cut_weight(model, [0] * len(model.variables))


def test_published_graphs_have_their_sizes_and_weights(data):
    for row in csv.DictReader((data / "ising" / "maxcut_reference.csv").read_text().splitlines()):
        model = cv.read(data / "ising" / row["file"])
        (bonds,) = model.factors
        assert (len(model.variables), -bonds.couplings.sum()) == (int(row["nodes"]), int(row["total_weight"]))
        assert bonds.couplings.all()


def test_heavy_weights_give_the_published_cut_and_a_finite_log_z(data):
    model = cv.read(data / "ising" / "biqmac" / "t2g10_5555.txt")
    best = cv.most_probable(model, method=cv.Exact())
    assert cut_weight(model, best.states) == 6049461
    log_z = cv.partition_function(model, method=cv.Exact()).log_z
    assert log_z == pytest.approx(best.log_weight + math.log(2), abs=1e-6)
