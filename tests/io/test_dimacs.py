import csv
import itertools

import numpy as np
import pytest
from file_checks import as_saved_by_people, assert_refused, eliminate, save

import cavity as cv

CLEAN = "c a formula, p cnf 9 9\np  cnf 4  3 \n1 -2 0\nc between\n2 3\n-1\n0\n-3 0\n"


def solutions(model):
    states = np.array(list(itertools.product([0, 1], repeat=len(model.variables))))
    return [tuple(row) for row in states[model.log_weight(states) == 0].tolist()]


@pytest.mark.parametrize("content", [*as_saved_by_people(CLEAN), CLEAN + "%\n0\n\n", CLEAN[:-3], "A title\n" + CLEAN])
def test_formulas_as_people_save_them(tmp_path, content):
    model = cv.read(save(tmp_path, "a.cnf", content))
    assert (model.variables, model.states(4)) == ((1, 2, 3, 4), range(2))
    assert solutions(model) == [(0, 0, 0, 0), (0, 0, 0, 1), (1, 1, 0, 0), (1, 1, 0, 1)]


def test_repeats_tautologies_and_empty_clauses_keep_the_solutions(tmp_path, rng):
    for _ in range(200):
        clauses = random_clauses(rng)
        text = f"p cnf 5 {len(clauses)}\n" + "".join(f"{' '.join(map(str, clause))} 0\n" for clause in clauses)
        model = cv.read(save(tmp_path, "a.cnf", text))
        assert solutions(model) == [
            bits
            for bits in itertools.product([0, 1], repeat=5)
            if all(any(bits[abs(literal) - 1] == (literal > 0) for literal in clause) for clause in clauses)
        ]
        assert len({block.arity for block in model.factors}) == len(model.factors)


@pytest.mark.parametrize(
    ("text", "count"),
    [("p cnf 3 1\n0\n", 0), ("p cnf 3 0\n", 8), (f"p cnf 200 1\n{' '.join(map(str, range(1, 201)))} 0", 2.0**200 - 1)],
    ids=["empty clause", "no clause", "wide clause"],
)
def test_z_counts_solutions(tmp_path, text, count):
    assert np.exp(cv.partition_function(cv.read(save(tmp_path, "a.cnf", text))).log_z) == pytest.approx(count)


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("p  cnf", "cnf", 1, "starts with 'p cnf'"),
        ("p  cnf", "p dnf", 2, "'p dnf' announces another kind"),
        ("p  cnf", "p knf", 2, "cardinality"),
        ("p  cnf", "p cnf+", 2, "cardinality"),
        ("p  cnf", "p pcnf", 2, "projection"),
        ("p  cnf", "1 2 0\np cnf", 2, "above the header"),
        ("4  3", "4 4", 2, "declares 4 clause.*has 3"),
        ("4  3", "4 2", 8, "declares 2 clause.*has 3"),
        ("4  3", "2000000000 3", 2, "limit of 1000000"),
        ("-3 0", "-5 0", 8, "-5 is not a literal"),
        ("-3 0", "1.5 0", 8, "1.5 is not a literal"),
        ("-3 0", "1e-999 0", 8, "1e-999 is not a literal"),
        ("-3 0", "y1 2 0", 8, "not 'y1 2 0'"),
        ("0\n-3 0", "\nx-3 0", 8, "lacks its closing 0"),
        ("-3 0", "h -3 0", 2, "only in MaxSAT"),
        ("-3 0", "1 2 3 <= 2", 8, "cardinality"),
        *(
            ("c between", line, 4, cause)
            for line, cause in [
                ("k 2 1 2 3 0", "cardinality"),
                ("b 1 2 3 0 2 4 0", "cardinality"),
                *((f"{quantifier} 1 2 0", "QDIMACS") for quantifier in ("a", "e", "r 0.5")),
                ("c p show 1 -2 0", "not literals such as -2"),
                ("c p show 1 0\nc p weight 2 0.3 0", "2 has weights but is outside the projection"),
                ("c t pmc", "projection"),
                ("c t pwmc", "projection"),
                ("c t amc-complex", "task 'amc-complex'"),
                ("c t mc\nc p weight 1 0.3 0", "unweighted count"),
                ("c max 1 0", "maximise over"),
                ("c p forall 1 0", "directive"),
                ("c p weight 5 0.5 0", "5 is not a literal"),
                *(
                    (f"c p weight 1 {weight} 0", "must be a finite")
                    for weight in ("-0.5", "-1e-500", "nan", "1/0", "x")
                ),
                ("c p weight 1 0,3 0", "decimal comma"),
                ("c p weight 1 2.5 0", "-1 has none"),
                ("c p weight 1 1 0", "-1 has none"),
                ("w -1 0.3 0", "1 has none"),
                ("w 1 0.3", "variable 2 has no weight"),
                ("c weights 0.5 0.5", "lists 2 weights"),
                ("c MUST MULTIPLY BY 2**n", "multiplier must be"),
            ]
        ),
        ("c between", "c p weight 1 0.3 0\nc p weight 1 0.4 0", 5, "second, different weight"),
    ],
)
def test_a_fault_gets_its_line(tmp_path, old, new, line, cause):
    assert_refused(save(tmp_path, "a.cnf", CLEAN.replace(old, new)), line, cause)


WEIGHTED = (
    "c t wmc\np cnf 2 1\nc p weight 1 0.3 0\nc p weight -1 0.7 0\nc p weight 2 0.4 0\nc p weight -2 0.6 0\n1 2 0\n"
)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        *((text, 0.58) for text in as_saved_by_people(WEIGHTED)),
        (WEIGHTED.upper().replace(" ", "\t"), 0.58),
        (WEIGHTED.replace(" ", ","), 0.58),
        (WEIGHTED.replace("0.3", "3/10").replace("0.7", "7E-1"), 0.58),
        (WEIGHTED.replace("wmc", "pwmc") + "c p show 1 0\nc p show 2 0\nc p optshow 1 2 0", 0.58),
        (WEIGHTED.replace("0.3", "3").replace("0.6", "0"), 1.48),
        ("c p weight 1 0.3 0\nc p weight -2 0.6 0\np cnf 2 1\n1 2 0", 0.58),
        ("p cnf 2 1\nc p weight 1 0.3 0\n1 2 0", 1.3),
        ("p cnf 2 1\nw 1 0.3\nw\t2\t0.4\n1 2 0", 0.58),
        ("p cnf 2 1\nw 1 1\nw 2 -1\n1 2 0", 2),
        ("p wcnf 2 1\nw 1 0.3 0\nw -1 0.7 0\n1 2 0", 1.3),
        ("c weights 0.3 0.7 0.4 0.6\np cnf 2 1\n1 2 0", 0.58),
        ("p cnf 2 1\n1 2 0\nc MUST MULTIPLY BY 2**10", 3072),
        (WEIGHTED + "c MUST MULTIPLY BY 1/2 0", 0.29),
        ("c p is for problem\nc weights are not given\nc t stands for time\na title\np cnf 2 1\n1 2 0 c x 1 0", 3),
        ("p cnf 3 2\n1 2 0\nx1 2 3 0", 3),
        ("p cnf 3 1\n1 2 0\nx 1 2\n3 0", 3),
    ],
)
def test_weights_multipliers_and_xors_are_counted(tmp_path, text, count):
    assert eliminate(cv.read(save(tmp_path, "a.cnf", text)), {}) == pytest.approx(count)


def test_weights_and_multipliers_beyond_floats(tmp_path):
    text = f"p cnf 1 1\nc p weight 1 1e-500 0\n1 0\nc MUST MULTIPLY BY {3 * 10**600} 0"
    assert cv.partition_function(cv.read(save(tmp_path, "a.cnf", text))).log_z == pytest.approx(np.log(3e100))


def random_clauses(rng):
    lengths = rng.choice(6, size=rng.integers(1, 6), p=[0.05, 0.15, 0.2, 0.2, 0.2, 0.2])
    return [rng.choice([-4, -3, -2, -1, 1, 2, 3, 4], size=length).tolist() for length in lengths]


def true_literals(clause, bits):
    return sum(bits[abs(literal) - 1] == (literal > 0) for literal in clause)


def test_xor_clauses_keep_the_solutions(tmp_path, rng):
    for _ in range(200):
        marked = [(rng.choice(["", "x", "x "]), clause) for clause in random_clauses(rng)]
        text = f"p cnf 4 {len(marked)}\n" + "".join(f"{x}{' '.join(map(str, [*clause, 0]))}\n" for x, clause in marked)
        assert solutions(cv.read(save(tmp_path, "a.cnf", text))) == [
            bits
            for bits in itertools.product([0, 1], repeat=4)
            if all(true_literals(clause, bits) % (2 if x else 9) for x, clause in marked)
        ]


@pytest.mark.parametrize(("header", "hard"), [("p wcnf 4 {} 10\n", 10), ("p wcnf 4 {}\n", None), ("c new\n", "h")])
def test_maxsat_weighs_a_state_by_the_clauses_that_it_breaks(tmp_path, rng, header, hard):
    states = np.array(list(itertools.product([0, 1], repeat=4)))
    for _ in range(70):
        weighted = [([0, 1, 2.5, hard or 7][rng.integers(4)], clause) for clause in [*random_clauses(rng), [4]]]
        text = header.format(len(weighted)) + "".join(" ".join(map(str, [w, *c, 0])) + "\n" for w, c in weighted)
        costs = [sum(np.inf if w == hard else w for w, c in weighted if not true_literals(c, bits)) for bits in states]
        assert (-cv.read(save(tmp_path, "a.wcnf", text)).log_weight(states)).tolist() == costs


def test_a_vast_soft_clause_is_not_expanded(tmp_path):
    assert_refused(save(tmp_path, "a.wcnf", f"h 1 0\n3 {' '.join(map(str, range(1, 80)))} 0"), 2, "79 literals.*limit")


def test_satlib_files_have_their_sizes_and_counts(data):
    listed = {row["file"]: row for row in csv.DictReader((data / "sat" / "model_counts.csv").read_text().splitlines())}
    for name, row in listed.items():
        assert len(cv.read(data / "sat" / name).variables) == int(row["variables"])
    for name in ("uf20-01.cnf", "par8-1-c.cnf"):
        assert eliminate(cv.read(data / "sat" / name), {}) == int(listed[name]["models"])


def test_sharp_cdcl_s_projection_is_no_comment(tmp_path):
    (tmp_path / "projected.cnf").write_text("cr 1\np cnf 2 1\n1 2 0\n")
    assert cv.read(tmp_path / "projected.cnf").projection == [1]
