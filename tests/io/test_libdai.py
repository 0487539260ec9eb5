import json
import math

import numpy as np
import pytest
from file_checks import GARDEN, as_saved_by_people, assert_refused, eliminate, network, save
from numpy.testing import assert_allclose
from oracles import Enumeration, random_case

import cavity as cv

CLEAN = "# two factors\n2\n\n2\n7 3\n3 2\n4\n0 1\n1 2\n5 6\n3\t4\n\n1\n5\n1\n1\n0 0.5\n"


@pytest.mark.parametrize("content", [*as_saved_by_people(CLEAN), "My graph\n2024-01-05\n" + CLEAN])
def test_the_first_variable_is_fastest_and_omitted_entries_are_zero(tmp_path, content):
    model = cv.read(save(tmp_path, "a.fg", content))
    assert model.variables == (3, 5, 7)
    assert eliminate(model, {}, [0, 2]).tolist() == [[0.5, 1, 0], [2, 0, 3]]


def test_labels_from_zero_are_no_names(tmp_path):
    assert cv.read(save(tmp_path, "a.fg", "1 2 1 0 2 3 0")).variables == range(2)
    model = cv.read(save(tmp_path, "a.fg", "1 2 2 1 2 3 0"))
    assert (model.variables, len(model.states(1))) == ((1, 2), 3)


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("7 3", "7 7", 5, "factor 0 names a variable twice"),
        ("7 3", "7 -3", 5, "whole number"),
        ("7 3", "7 3.5", 5, "whole number"),
        ("3 2\n", "3 0\n", 6, "variable 3 0 states"),
        ("3 2\n", "1000000 1000000\n", 6, "limit of 33554432"),
        ("\n5\n", "\n7\n", 15, "variable 7 1 states, but it has 3 above"),
        ("\n4\n", "\n7\n", 7, "lists 7 entries"),
        ("5 6", "6 6", 10, "no entry 6"),
        ("5 6", "1 6", 10, "entry 1 twice"),
        ("5 6", "5 -6", 10, "factor 0 has the weight -6"),
        ("\n2\n\n", "\n1000000000000\n\n", 17, "ends before"),
        ("\n2\n\n", "\n1\n\n", 13, "unexpected number"),
    ],
)
def test_a_fault_gets_its_line(tmp_path, old, new, line, cause):
    assert_refused(save(tmp_path, "a.fg", CLEAN.replace(old, new)), line, cause)


def test_every_truncation_is_refused(tmp_path):
    for length in range(CLEAN.index("0.5")):
        with pytest.raises(cv.FormatError):
            cv.read(save(tmp_path, "a.fg", CLEAN[:length]))


def test_files_of_libdai_give_the_reference_answers(data):
    for name, reference in json.loads((data / "fg" / "reference.json").read_text()).items():
        model = cv.read(data / "fg" / name)
        assert math.log(eliminate(model, {})) == pytest.approx(reference["ln_z"], abs=1e-9)
        for label, marginal in list(reference["marginals"].items())[:5]:
            weights = eliminate(model, {}, [model.index(int(label))])
            assert_allclose(weights / weights.sum(), marginal, atol=1e-9)


@pytest.mark.parametrize("style", ["soft", "zeros", "extreme"])
def test_models_round_trip_with_their_isolated_variables(tmp_path, style):
    for seed in range(12):
        model, _ = random_case(seed, style, loops=1)
        constant = cv.Table(np.empty((2, 0), dtype=int), log_values=900.0)
        model = cv.Model([*model.cardinalities, 3], [*model.factors, constant])
        cv.write(model, tmp_path / "a.fg.gz")
        assert_allclose(Enumeration(cv.read(tmp_path / "a.fg.gz")).log_psi, Enumeration(model).log_psi, atol=1e-10)


def test_integer_labels_are_kept_and_other_names_become_positions(tmp_path):
    cv.write(cv.read(save(tmp_path, "a.fg", CLEAN)), tmp_path / "b.fg")
    assert cv.read(tmp_path / "b.fg").variables == (3, 5, 7)
    cv.write(network(GARDEN), tmp_path / "b.fg")
    assert_allclose(eliminate(cv.read(tmp_path / "b.fg"), {0: 0, 2: 1}, [1]), [0.25 * 0.65 * 0.7, 0.25 * 0.65 * 0.3])
