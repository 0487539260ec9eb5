import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cavity as cv


@pytest.fixture
def wet():
    return cv.Model(
        {"rain": ["no", "yes"], "grass": ["dry", "wet"], "key": ["True", "False"], "die": 3},
        [cv.Table(["rain"], [0.8, 0.2]), cv.Table(["rain", "grass"], [[0.9, 0.1], [0.2, 0.8]])],
    )


def test_names_go_in_and_come_out(wet):
    post = cv.infer(wet, evidence={"grass": "wet", "die": 2, "key": "False"})
    assert_allclose(post.marginal("rain"), [1 / 3, 2 / 3])
    assert post.log_z == pytest.approx(np.log(0.24))
    best = cv.most_probable(wet, evidence={"grass": "wet", "die": 2, "key": "False"})
    assert best.assignment == {"rain": "yes", "grass": "wet", "key": "False", "die": 2}


def test_integer_names_are_names_and_not_positions():
    model = cv.Model({5: [10, 0], 0: 2}, [cv.Table([0], [1, 3]), cv.Table([5, 0], [[1, 0], [1, 1]])])
    assert_allclose(cv.infer(model, evidence={5: 0}).marginal(0), [0.25, 0.75])
    assert_allclose(cv.infer(model, evidence={5: 10}).marginal(0), [1, 0])
    rebuilt = cv.Model({5: [10, 0], 0: 2}, model.factors)
    assert rebuilt.log_weight([1, 1]) == model.log_weight([1, 1]) == pytest.approx(np.log(3))


def test_log_weight_takes_one_state_or_rows(wet):
    assert_allclose(np.exp(wet.log_weight([[0, 0, 0, 0], [1, 1, 0, 2]])), [0.72, 0.16])
    with pytest.raises(ValueError, match=r"states\[3\] is 3"):
        wet.log_weight([0, 0, 0, 3])
    with pytest.raises(ValueError, match="4 state indices"):
        wet.log_weight([0, 0])


def test_models_methods_results_and_errors_can_be_pickled(wet):
    ring = cv.ising(cv.graphs.chain(4, periodic=True), 0.3, fields=0.1)
    for model, asked in ((wet, ["grass", "rain"]), (ring, [0, 2])):
        post = cv.infer(pickle.loads(pickle.dumps(model)), method=cv.BP())
        joint = post.joint(asked)
        again = pickle.loads(pickle.dumps(post))
        assert_allclose(again.joint(asked), joint)
        assert (again.log_z, again.entropy) == (post.log_z, post.entropy)
        assert_allclose(again.messages.to_variables(1)[0], post.messages.to_variables(1)[0])
        best = cv.most_probable(model)
        assert pickle.loads(pickle.dumps(best)).assignment == best.assignment
    assert pickle.loads(pickle.dumps(cv.BP(tol=0.1))) == cv.BP(tol=0.1)
    assert str(pickle.loads(pickle.dumps(cv.FormatError("a.uai", 3, "why")))) == "a.uai, line 3: why"


def test_marginals_are_a_sequence_and_an_array(wet):
    ragged = cv.infer(wet).marginals
    assert [len(marginal) for marginal in ragged] == [2, 2, 2, 3]
    assert_allclose(ragged[-1], [1 / 3] * 3)
    with pytest.raises(ValueError, match="differ in their number of states"):
        np.asarray(ragged)
    post = cv.infer(cv.potts([[0, 1]], 1.0, q=3))
    post.marginal(0)[:] = 0
    assert_allclose(np.asarray(post.marginals), np.full((2, 3), 1 / 3))


@pytest.mark.parametrize(
    ("variables", "factors", "error", "message"),
    [
        ([2, 0], [], ValueError, r"variables\[1\] is 0"),
        ([2.5], [], TypeError, "variables must list"),
        (["a", "b"], [], TypeError, "variables must list"),
        ({"a": ["x", "x"]}, [], ValueError, "'x' twice"),
        ({"a": "xy"}, [], TypeError, r"variables\['a'\]"),
        ([2, 2], [cv.Parity([[0, 1], [1, 2]])], ValueError, r"factors\[0\].scopes\[1, 1\] is 2"),
        ([2, 2], [cv.Parity([0, -1])], ValueError, "is -1"),
        ([2, 2], [cv.Parity([0, 2**32 + 1])], ValueError, "is 4294967297"),
        ([2, 2], [cv.Parity([0.5, 1])], ValueError, "unknown variable 0.5"),
        ([2] * 3, [cv.Parity([1, 0, 1])], ValueError, "variable 1 twice"),
        ([2, 3], [cv.Parity([0, 1])], ValueError, "variable 1 has 3 states"),
        ([2, 3], [cv.Potts([0, 1], 1)], ValueError, "variable 1 has 3 states"),
        ([2, 3], [cv.Table([1, 0], np.ones((2, 3)))], ValueError, "variable 1 has 3 states"),
        ({"rain": 2}, [cv.Table(["rian"], [1, 1])], ValueError, "did you mean 'rain'"),
        ([2], cv.Table([0], [1, 1]), TypeError, "factors must be a list"),
        ([2], [[1, 1]], TypeError, r"factors\[0\] must be"),
    ],
)
def test_bad_models_are_refused_by_place(variables, factors, error, message):
    with pytest.raises(error, match=message):
        cv.Model(variables, factors)


@pytest.mark.parametrize("question", [cv.infer, cv.partition_function, cv.most_probable])
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"evidence": {"Rain": "no"}}, ValueError, "did you mean 'rain'"),
        ({"evidence": {"rain": "yse"}}, ValueError, "did you mean 'yes'"),
        ({"evidence": {"rain": 1}}, ValueError, "1 is not a state of variable 'rain'"),
        ({"evidence": {"key": True}}, ValueError, "Boolean True is not a state of variable 'key'"),
        ({"evidence": {"die": 3}}, ValueError, "numbered 0 to 2"),
        ({"evidence": {"die": -1}}, ValueError, "numbered 0 to 2"),
        ({"evidence": ["rain"]}, TypeError, "evidence must map"),
        ({"likelihoods": {"rain": [1, 2, 3]}}, ValueError, r"likelihoods\['rain'\]"),
        ({"likelihoods": {"rain": [1, -2]}}, ValueError, r"likelihoods\['rain'\]\[1\]"),
        ({"likelihoods": np.ones((4, 2))}, ValueError, "likelihoods must map"),
        ({"beta": -1}, ValueError, "beta"),
        ({"beta": np.inf}, ValueError, "beta"),
        ({"beta": np.nan}, ValueError, "beta"),
        ({"beta": "1"}, TypeError, "beta"),
        ({"method": "bp"}, TypeError, "method"),
        ({"threads": 0}, ValueError, "threads"),
        ({"time_limit": -1}, ValueError, "time_limit"),
        ({"memory": "plenty"}, ValueError, "memory"),
        ({"memory": "0.1kB"}, cv.TooLargeError, "the limit is 100 bytes"),
        ({"rng": "x"}, TypeError, "rng"),
    ],
)
def test_bad_options_are_refused_by_name(wet, question, options, error, message):
    with pytest.raises(error, match=message):
        question(wet, **options)


def test_a_boolean_never_stands_for_a_number_that_is_a_name():
    model = cv.Model({"level": [0, 1], "flag": [False, True]})
    assert model.state_index("flag", True) == 1
    with pytest.raises(ValueError, match="Boolean"):
        model.state_index("level", True)
