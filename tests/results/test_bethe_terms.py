import pickle

import numpy as np
import pytest
from oracles import Enumeration, random_case

import cavity as cv


@pytest.mark.parametrize("method", [None, cv.BP()])
@pytest.mark.parametrize(("style", "beta"), [("soft", 0.7), ("zeros", 1.0), ("zeros", 0.0), ("extreme", 3.0)])
def test_on_a_tree_they_add_up_to_log_z(style, beta, method):
    for seed in range(20):
        model, question = random_case(seed, style, beta=beta)
        if (truth := Enumeration(model, **question)).possible:
            terms = cv.infer(model, method=method, **question).bethe_terms
            total = terms.factors.sum() + terms.variables.sum() - terms.edges.sum()
            assert (total, terms.guarantee) == (pytest.approx(truth.log_z, abs=1e-9), "exact")
            assert len(terms.factors) == sum(map(len, model.factors))
            assert len(terms.edges) == sum(block.scopes.size for block in model.factors)


@pytest.mark.parametrize("style", ["soft", "zeros"])
def test_at_a_fixed_point_with_loops_they_add_up_to_the_bethe_estimate(style):
    checked = 0
    for seed in range(12):
        model, question = random_case(seed, style, loops=2, beta=0.5)
        if Enumeration(model, **question).possible:
            post = cv.infer(model, method=cv.BP(), **question)
            assert (post.bethe_terms.log_z, post.bethe_terms.guarantee) == (pytest.approx(post.log_z), "estimate")
            checked += 1
    assert checked > 3


def test_each_term_has_its_closed_form_and_its_place():
    likelihood, field, table = np.array([0.5, 3.0]), np.array([1.0, 3.0]), np.array([[1.0, 2.0, 3.0], [4.0, 5.0, 9.0]])
    model = cv.Model([3, 2], [cv.Table([1], field), cv.Table([], 7.0), cv.Table([1, 0], table)])
    terms = cv.infer(model, likelihoods={1: likelihood}).bethe_terms
    from_field, from_table = field / 4, table.sum(axis=1) / 24
    to_field, to_table = (m * likelihood / (m @ likelihood) for m in (from_table, from_field))
    assert np.exp(terms.factors) == pytest.approx([field @ to_field, 7, to_table @ table.sum(axis=1) / 3])
    assert np.exp(terms.variables) == pytest.approx([1, from_field * from_table @ likelihood])
    assert np.exp(terms.edges) == pytest.approx([to_field @ from_field, to_table @ from_table, 1 / 3])


def test_a_wide_check_is_not_expanded(rng):
    fields = rng.normal(size=1000) + 4
    model = cv.Model([2] * 1000, [cv.Parity(np.arange(1000)), cv.Ising(np.arange(1000)[:, None], fields)])
    expected = np.log(2 * np.cosh(fields)).sum() + np.log((1 + np.tanh(fields).prod()) / 2)
    assert cv.infer(model).bethe_terms.log_z == pytest.approx(expected, rel=1e-12)


def test_a_long_chain_is_taken_in_batches():
    terms = cv.infer(cv.ising(cv.graphs.chain(20_000), 0.5)).bethe_terms
    assert np.allclose(terms.factors, np.log(np.cosh(0.5)))
    assert terms.log_z == pytest.approx(np.log(2) + 19_999 * np.log(2 * np.cosh(0.5)))


def test_an_answer_without_messages_says_how_to_get_them():
    with pytest.raises(ValueError, match=r"method=BP\(\)"):
        _ = cv.infer(cv.ising(cv.graphs.lattice(3, 3), 0.3)).bethe_terms


@pytest.fixture
def post():
    blocks = [cv.Ising([["x", "y"], ["y", "z"]], [1.0, -0.5]), cv.Table(["x"], [0.2, 0.8])]
    return cv.infer(cv.Model(dict.fromkeys("xyz", ("up", "down")), blocks))


def test_factors_go_by_their_names(post):
    assert post.factor_names == ["f0", "f1", "f2"]
    named = pickle.loads(pickle.dumps(post.with_factor_names({0: "bond", 1: "prior"})))
    assert named.factor_names == ["bond[0]", "bond[1]", "prior"]
    assert named.messages.from_factor("prior", "x") == pytest.approx([0.2, 0.8])
    assert named.messages.from_variable("y", "bond[1]") @ [1, -1] == pytest.approx(-0.6 * np.tanh(1))
    frame = named.messages.to_frame().set_index(["factor", "variable", "state"])
    assert frame.to_factor["bond[0]", "x", "down"] == pytest.approx(0.8)
    terms = pickle.loads(pickle.dumps(named.bethe_terms)).to_frame()
    assert terms.iloc[-1].tolist() == ["edge", "prior", "x", pytest.approx(np.log(0.5))]
    with pytest.raises(ValueError, match="did you mean 'prior'"):
        named.messages.from_factor("priors", "x")
    with pytest.raises(ValueError, match="no edge joins variable 'z' to factor 'prior'"):
        named.messages.from_variable("z", "prior")


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["a", "b"], "2 names for 3 factors"),
        (["a", "b", "a"], "two factors the name 'a'"),
        ({1: "f0"}, "two factors the name 'f0'"),
        ({2: "a"}, "which has 2"),
        ([["a"], ["b"], ["c"]], "block: names"),
        ("abc", "factor_names"),
    ],
)
def test_bad_names_are_refused(post, names, words):
    with pytest.raises((ValueError, TypeError), match=words):
        post.with_factor_names(names)


@pytest.mark.parametrize("causes", [3, 60])
def test_a_noisy_or_is_not_expanded(rng, causes):
    strengths, priors = rng.random(causes), cv.Table(np.arange(causes)[:, None], [0.95, 0.05])
    model = cv.Model([2] * (causes + 1), [cv.NoisyOr(np.arange(causes + 1), strengths, leak=0.1), priors])
    terms = cv.infer(model, evidence={causes: 1}, method=cv.BP()).bethe_terms
    assert np.exp(terms.log_z) == pytest.approx(1 - 0.9 * (1 - 0.05 * strengths).prod())


def test_counts_and_distances_add_up_too(rng):
    blocks = [
        cv.Count(np.arange(5), rng.random(6)),
        cv.Distance([5, 6], 0.7, cap=2),
        cv.Table([0, 5], rng.random((2, 4))),
    ]
    model = cv.Model([2] * 5 + [4] * 2, blocks)
    assert cv.infer(model, beta=0.8).bethe_terms.log_z == pytest.approx(Enumeration(model, beta=0.8).log_z)
