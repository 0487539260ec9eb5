import gzip
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import Enumeration, random_case

import cavity as cv
from cavity.io.formats.uai.query import read_query
from cavity.io.formats.uai.results import format_marginal_map
from cavity.io.text import files

CLEAN = "MARKOV\n3\n2 3 2\n2\n2 1 0\n1 2\n\n6\n1 2 3 4 5 0\n\n2\n0.25 0.75\n"


@pytest.fixture
def saved(tmp_path):
    def save(content, name="model.uai"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        CLEAN.lower().strip(),
        CLEAN.replace("MARKOV", "BAYES"),
        CLEAN.replace("\n", " "),
        "c 7 8\n" + CLEAN.replace("\n\n", "\nc a table\nC\n"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", "\u00a0"),
        CLEAN.replace(" ", ", "),
        CLEAN.replace(" ", ";").replace("\n", ";;\n"),
        CLEAN.replace("\n", " # 1 2 3\n\n") + "// the end\x1a",
        "Markov network for run 3\n2024-01-05\n\n" + CLEAN,
        b"# caf\xe9\n" + CLEAN.encode(),
        CLEAN.replace("0.25", "2.5E-001").replace("0.75", "+.75"),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
def test_files_as_people_save_them(saved, content):
    weights = np.exp(Enumeration(cv.read(saved(content, "Model.UAI"))).log_weights)
    assert_allclose(weights, np.einsum("ba,c->abc", [[1, 2], [3, 4], [5, 0]], [0.25, 0.75]))


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("MARKOV", "MARKOW", 1, "starts with MARKOV or BAYES"),
        ("2 3 2", "2 0 2", 3, "variable 1 has 0 states"),
        ("2 3 2", "2 2.5 2", 3, "whole number"),
        ("2 3 2", "2 1000000000 2", 3, "variable 1 has 1000000000 states"),
        ("MARKOV\n3", "MARKOV\n1000000000000", 12, "the file ends before"),
        ("2\n2 1 0", "1000000000000\n2 1 0", 12, "the file ends before"),
        ("2 1 0", "2 1 3", 5, "factor 0 names variable 3"),
        ("2 1 0", "2 1 -1", 5, "not -1"),
        ("2 1 0", "2 1 1", 5, "factor 0 names a variable twice"),
        ("2 1 0", "nan 1 0", 5, "factor 0 must have"),
        ("\n6\n", "\n5\n", 8, "factor 0 should open with its size, 6"),
        ("4 5 0", "4 5", 12, "factor 1 should open with its size, 2"),
        ("3 4", "3 -4", 9, "factor 0 has the weight -4"),
        ("3 4", "3 -1e-999", 9, "factor 0 has the weight -1e-999"),
        ("0.75", "NaN", 12, "factor 1 has the weight NaN"),
        ("0.75", "inf", 12, "factor 1 has the weight inf"),
        ("0.75", "1e" + "9" * 400, 12, "its logarithm must be within"),
        ("3 4", "3 four", 9, "expected a number, not 'four'"),
        ("0.75", "0.75 1", 12, "unexpected number"),
        ("0.25 0.75", "0,25 0,75", 12, "decimal comma"),
    ],
)
def test_a_bad_model_file_gets_its_line_and_cause(saved, old, new, line, cause):
    with pytest.raises(cv.FormatError, match=cause) as caught:
        cv.read(saved(CLEAN.replace(old, new)))
    assert caught.value.line == line
    assert "model.uai" in str(caught.value)


def test_every_truncation_is_refused(saved):
    for length in range(CLEAN.index("0.75")):
        with pytest.raises(cv.FormatError):
            cv.read(saved(CLEAN[:length]))
    with pytest.raises(cv.FormatError, match="truncated or damaged"):
        cv.read(saved(gzip.compress(CLEAN.encode(), mtime=0)[:-9], "model.uai.gz"))


def test_a_scope_that_claims_a_vast_table_allocates_nothing(saved):
    text = f"MARKOV 60 {'10000000 ' * 60} 1 60 {' '.join(map(str, range(60)))} 1e420 1 2 3"
    with pytest.raises(cv.FormatError, match="factor 0"):
        cv.read(saved(text))


def test_an_archive_past_the_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(files, "LARGEST_UNPACKED", 1 << 21)
    with pytest.raises(cv.FormatError, match="unpacks to more than the limit"):
        cv.read(saved(gzip.compress(b" " * (1 << 20)) * 3, "model.uai.gz"))


def test_other_encodings_and_suffixes_are_named(saved):
    with pytest.raises(cv.FormatError, match="UTF-16"):
        cv.read(saved(CLEAN.encode("utf-16")))
    with pytest.raises(cv.FormatError, match="suffix"):
        cv.read(saved(CLEAN, "model.dat"))
    assert len(cv.read(saved(CLEAN, "model.txt"), format="uai").variables) == 3


def test_an_error_deep_in_a_long_file_gets_its_line(saved):
    n = 150_000
    text = f"MARKOV\n1\n2\n{n}\n" + "1 0\n" * n + "2 0.5 0.25\n" * (n - 1) + "2 0.5 x\n"
    with pytest.raises(cv.FormatError) as caught:
        cv.read(saved(text))
    assert caught.value.line == 4 + 2 * n


def test_weights_beyond_floats_are_neither_zero_nor_infinite(saved):
    model = cv.read(saved("MARKOV 2 2 2 2 1 0 1 1 2 1e-500 3e-500 2 2E+400 0.0e-999"))
    post = cv.infer(model)
    assert_allclose(post.marginals.flat, [0.25, 0.75, 1, 0])
    assert post.log_z == pytest.approx(math.log(8e-100))


@pytest.mark.parametrize("name", ["out.uai", "out.uai.gz"])
@pytest.mark.parametrize("style", ["soft", "zeros", "extreme"])
def test_models_round_trip(tmp_path, name, style):
    for seed in range(12):
        model, _ = random_case(seed, style, loops=1)
        shared = cv.Table(
            [[i] for i in model.variables if model.cardinalities[i] == 2] or np.empty((0, 1), int),
            log_values=[5e3, -5e3],
        )
        model = cv.Model(model.cardinalities, [*model.factors, shared])
        cv.write(model, tmp_path / name)
        assert_allclose(Enumeration(cv.read(tmp_path / name)).log_psi, Enumeration(model).log_psi, atol=1e-10)
    assert (tmp_path / name).read_bytes().startswith(b"\x1f\x8b" if name.endswith("gz") else b"MARKOV")


def test_given_weights_are_written_unrounded(tmp_path):
    cv.write(cv.Model([3], [cv.Table([0], [0.8, 0.1, 1e-300])]), tmp_path / "a.uai")
    assert (tmp_path / "a.uai").read_text().split()[-3:] == ["0.8", "0.1", "1e-300"]


def test_a_failed_write_keeps_the_old_file(saved):
    path = saved(CLEAN)
    with pytest.raises(cv.TooLargeError, match="full table"):
        cv.write(cv.Model([2] * 50, [cv.Parity(range(50))]), path)
    assert path.read_text() == CLEAN
    assert list(path.parent.iterdir()) == [path]


def test_writing_keeps_links_and_permissions(saved):
    path = saved("old")
    path.chmod(0o640)
    link = path.with_name("link.uai")
    link.symlink_to(path)
    cv.write(cv.Model([2]), link)
    assert link.is_symlink()
    assert (path.read_text().split(), path.stat().st_mode & 0o777) == (["MARKOV", "1", "2", "0"], 0o640)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2 1 2 0 1", {1: 2, 0: 1}),
        ("1\n2 1 2 0 1 \n", {1: 2, 0: 1}),
        ("1 1 0", {1: 0}),
        ("2\n1 0\n0 0", {1: 0, 0: 0}),
        ("2\n1 0 0 0", {1: 0, 0: 0}),
        ("1\n1 1 0", {1: 0}),
        ("\ufeffSeen on day 3\r\n2\r\n1,2\r\n0,1 # sure\r\n", {1: 2, 0: 1}),
        ("0", {}),
        ("1\n0", {}),
        ("0 2 0", {}),
    ],
)
def test_evidence_in_both_layouts(saved, text, expected):
    assert cv.read_evidence(saved(text, "e.evid"), cv.Model([2, 3, 2])) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("rain=yes", "a count and then pairs"),
        ("2 1 2", "need 4 numbers"),
        ("2 1 2 0", "need 4 numbers"),
        ("0 1 1 2 2 0", "need 0 numbers"),
        ("2\n1 0 1\n1 0 0", "several samples"),
        ("2\n1 0 1\n0", "several samples"),
        ("2\n1\n0 1\n0", "several samples"),
        ("1 3 0", "no variable 3"),
        ("1 0 2", "no state 2"),
        ("1 0 -1", "whole number"),
        ("2 0 1 0 0", "observed twice"),
    ],
)
def test_bad_evidence_is_refused(saved, text, cause):
    with pytest.raises(cv.FormatError, match=cause):
        cv.read_evidence(saved(text, "e.evid"), cv.Model([2, 3, 2]))


@pytest.mark.parametrize("sample_count", [False, True])
@pytest.mark.parametrize("evidence", [{}, {"b": "y"}, {"b": "z", "a": 0}])
def test_evidence_round_trips_by_name(tmp_path, sample_count, evidence):
    model = cv.Model({"a": 2, "b": ["x", "y", "z"]})
    cv.write_evidence(evidence, tmp_path / "e.evid.gz", model, sample_count=sample_count)
    assert cv.read_evidence(tmp_path / "e.evid.gz", model) == evidence


def test_results_round_trip(saved, tmp_path):
    model, path = cv.read(saved(CLEAN)), tmp_path / "result.gz"
    post = cv.infer(model)
    cv.write_result(post, path)
    assert np.array_equal(np.concatenate(cv.read_result(path).marginals), post.marginals.flat)
    cv.write_result(post, path, task="PR")
    assert float(gzip.decompress(path.read_bytes()).split()[1]) == pytest.approx(math.log10(15))
    assert cv.read_result(path).log_z == pytest.approx(math.log(15))
    cv.write_result(cv.most_probable(model), path)
    assert cv.read_result(path).states.tolist() == [0, 2, 1]
    cv.write_result(cv.partition_function(model, evidence={0: 1, 1: 2}), path)
    assert cv.read_result(path).log_z == -np.inf


def test_result_files_of_other_programs(saved):
    both = cv.read_result(saved("My solver\r\npr\r\n2\r\nMAR\r\n1 2 1 1e-400\r\n", "r"))
    assert (both.log_z, both.marginals[0].tolist()) == (pytest.approx(math.log(100)), [1, 0])
    assert cv.read_result(saved("3 0 2 1", "r")).states.tolist() == [0, 2, 1]
    for text in ("MAR 2 2 0.5 0.5", "MAR 1 2 0.5 -0.5", "PR", "PR 1 2", "MAP 2 1", "MMAP 2 1 0 1", "MMAP 2 1 0 1 1"):
        with pytest.raises(cv.FormatError):
            cv.read_result(saved(text, "r"))


@pytest.mark.parametrize(
    ("text", "query", "states"),
    [("MMAP\n2 4 1 2 0\n", [4, 2], [1, 0]), ("MMAP\n3 1 0 2", None, [1, 0, 2]), ("MMAP\n0", [], [])],
)
def test_marginal_map_results_with_and_without_their_variables(saved, text, query, states):
    result = cv.read_result(saved(text, "r"))
    assert (None if result.query is None else result.query.tolist(), result.query_states.tolist()) == (query, states)
    assert result.states is None


def test_marginal_map_is_written_as_pairs():
    assert "".join(format_marginal_map(np.array([4, 2]), np.array([1, 0]))) == "MMAP\n2 4 1 2 0\n"


@pytest.mark.parametrize(("text", "expected"), [("2 2 0", ["c", "a"]), ("\ufeffAsked\r\n1;1\r\n", ["b"]), ("0", [])])
def test_a_query_keeps_its_order_and_takes_the_models_names(saved, text, expected):
    assert read_query(saved(text, "q.query"), cv.Model(dict.fromkeys("abc", 2))) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [("2 0", "ends before"), ("1 0 1", "unexpected"), ("1 3", "no variable 3"), ("2 1 1", "twice"), ("a", "a count")],
)
def test_a_bad_query_is_refused(saved, text, cause):
    with pytest.raises(cv.FormatError, match=cause):
        read_query(saved(text, "q.query"), cv.Model([2, 3, 2]))


def test_a_bayesian_network_is_written_as_bayes_in_variable_order(tmp_path):
    flips = cv.Table([[1, 2], [1, 0]], [[1, 0], [0.25, 0.75]])
    cv.write(cv.Model([2] * 3, [flips, cv.Table([1], [0.5, 0.5])]), tmp_path / "a.uai")
    word, *numbers = (tmp_path / "a.uai").read_text().split()
    flip = [4, 1, 0, 0.25, 0.75]
    assert word == "BAYES"
    assert list(map(float, numbers)) == [3, 2, 2, 2, 3, 2, 1, 0, 1, 1, 2, 1, 2, *flip, 2, 0.5, 0.5, *flip]


def test_the_last_of_a_solvers_answers_is_read(saved):
    for text in ("PR\n1\n-BEGIN-\n2\n", "PR\n1\n0.5\n-BEGIN-\n1\n2\n", "PR\n-BEGIN-\n1\n-BEGIN-\nPR\n2\n-BEGIN-"):
        assert cv.read_result(saved(text, "r")).log_z == pytest.approx(math.log(100))
    assert cv.read_result(saved("MPE\n1\n2 0 0\n-BEGIN-\n1\n2 0 1", "r")).states.tolist() == [0, 1]
    assert cv.read_result(saved("MAR\n1 2 .5 .5\n-BEGIN-\n1 2 1 0", "r")).marginals[0].tolist() == [1, 0]


TWO_PARENTS = "BAYES\n3\n2 2 2\n3\n1 0{}\n1 1{}\n3 0 1 2{}\n2\n.8 .2\n2\n.3 .7\n8\n.9 .1 .4 .6 .8 .2 .1 .9\n"


@pytest.mark.parametrize(
    ("text", "probability"),
    [
        ("BAYES\n2\n2 2\n2\n1 0\n2 0 1\n2\n0.3 0.7\n4\n0.9 0.4 0.1 0.6\n", 0.45),
        (TWO_PARENTS.format("   # a", "   # b", "   # c"), 0.298),
        (TWO_PARENTS.format("", "", ""), 0.498),
        (TWO_PARENTS.format(" # P(a)", " # P(b)", " # P(c|a,b)"), 0.498),
    ],
)
def test_the_file_tells_the_order_of_its_tables(saved, text, probability):
    assert cv.infer(cv.read(saved(text))).marginals.flat[-1] == pytest.approx(probability)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TWO_PARENTS.format(" # a", " # b", " # c"), "pyAgrum"),
        ("BAYES\n2\n3 3\n2\n1 0\n2 0 1\n\n3\n0.2 0.3 0.5\n9\n0.0 1.0 0.0 0.0 0.0 1.0 1.0 0.0 0.0", "pgmpy"),
        ("BAYES 3 2 1 2 3 1 0 1 1 3 0 1 2 2 .5 .5 1 1 4 .9 .4 .1 .6", "pgmpy"),
    ],
)
def test_an_order_that_the_file_leaves_open_is_refused(saved, text, cause):
    with pytest.raises(cv.FormatError, match=cause):
        cv.read(saved(text))
