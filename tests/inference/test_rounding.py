"""At any β an exact answer is right or refused. Weights are whole numbers here, so the truth has no rounding."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import Enumeration, random_case

import cavity as cv

BETAS = [1e6, 1e8, 1e9, 1e10, 1e12, 1e15, 1e18, 1e100]


class GroundStates:
    """The limit of large β: the states of least energy, weighted by their likelihoods."""

    def __init__(self, model, evidence, likelihoods):
        plain = Enumeration(model, evidence, likelihoods, 0.0)
        self.possible = plain.possible
        if self.possible:
            self.level = plain.log_psi[plain.p > 0].max()
            self.weights = np.exp(plain.log_weights) * (plain.log_psi == self.level)
            plain.p = self.weights / self.weights.sum()
            self.marginals, self.joint, self.p = plain.marginals, plain.joint, plain.p
            self.entropy = -(plain.p[plain.p > 0] * np.log(plain.p[plain.p > 0])).sum()

    def log_z(self, beta):
        return pytest.approx(beta * self.level + math.log(self.weights.sum()), rel=1e-9, abs=1e-5)


def answered(question, *arguments, **options):
    """The answer in a list, or no answer if the guard refuses it."""
    try:
        return [question(*arguments, **options)]
    except cv.TooLargeError as error:
        if "rounding hides" not in str(error):
            raise
        return []


@pytest.mark.parametrize("loops", [0, 3])
@pytest.mark.parametrize("seed", range(40))
def test_every_exact_question_is_right_or_refused(seed, loops):
    model, question = random_case(seed, "ties", loops=loops)
    evidence, likelihoods = question["evidence"], question["likelihoods"]
    truth, bare = GroundStates(model, evidence, likelihoods), GroundStates(model, evidence, None)
    ends = sorted({0, len(model.variables) - 1})
    for beta in BETAS if truth.possible else []:
        question["beta"] = beta
        posteriors = answered(cv.infer, model, **question)
        assert posteriors or beta > 1e6
        for post in posteriors + (answered(cv.infer, model, method=cv.BP(), **question) if not loops else []):
            if post.guarantee == "exact":
                assert_allclose(post.marginals.flat, truth.marginals, atol=2e-6)
                assert_allclose(post.joint(ends), truth.joint(ends), atol=2e-6)
                assert (post.entropy, post.energy) == pytest.approx((truth.entropy, -truth.level), abs=1e-5)
                assert post.log_z == truth.log_z(beta)
                assert truth.p[*post.sample(5, rng=0).T].all()
        for answer in answered(cv.partition_function, model, **question):
            assert answer.log_z == truth.log_z(beta)
        for best in answered(cv.most_probable, model, **question):
            assert truth.p[*best.states] == pytest.approx(truth.p.max(), rel=1e-5)
        for best in answered(cv.most_probable, model, over=ends, **question):
            assert truth.joint(ends)[*best.states] == pytest.approx(truth.joint(ends).max(), rel=1e-5)
        for curve in answered(cv.sweep, model, [1.0, beta], evidence=evidence, likelihoods=likelihoods):
            assert (curve.entropy[1], curve.energy[1]) == pytest.approx((truth.entropy, -truth.level), abs=1e-5)
            assert curve.specific_heat[1] == pytest.approx(0, abs=1e-5)
        for rows in answered(cv.prepare(model).infer_many, [evidence], beta=beta):
            assert_allclose(rows.to_frame().iloc[0], bare.marginals, atol=2e-6)


@pytest.mark.parametrize("options", [{}, {"method": cv.BP()}, {"method": cv.Exact()}, {"time_limit": 1}])
def test_three_tied_states_of_a_frustrated_pair(options):
    pair = cv.ising([[0, 1]], -1.0, fields=-1.0)
    assert_allclose(cv.infer(pair, beta=1e8, **options).marginals[:, 0], 1 / 3, atol=1e-7)
    with pytest.raises(cv.TooLargeError, match=r"at β = 1e\+18.* rounding hides how many states tie"):
        cv.infer(pair, beta=1e18, **options)


@pytest.mark.parametrize("beta", [1e12, 1e18, 1e100])
@pytest.mark.parametrize("edges", [cv.graphs.chain(12), cv.graphs.lattice((3, 4))])
def test_one_ground_state_is_answered_at_any_temperature(beta, edges, rng):
    glass = cv.ising(edges, rng.normal(size=len(edges)), fields=rng.normal(size=12))
    weights = Enumeration(glass).log_psi
    ground = np.unravel_index(weights.argmax(), weights.shape)
    post = cv.infer(glass, beta=beta)
    assert post.marginals[:, 1].tolist() == list(ground) == post.sample()[0].tolist()
    assert (post.guarantee, post.entropy, post.correlation(0, 5)) == ("exact", 0, 0)
    assert post.energy == pytest.approx(-weights.max()) == post.free_energy
    assert post.joint([3, 7])[ground[3], ground[7]] == post.factor_beliefs(0)[0, *np.take(ground, edges[0])] == 1
    curve = cv.sweep(glass, [beta])
    assert (curve.energy[0], curve.entropy[0], curve.specific_heat[0]) == pytest.approx((post.energy, 0, 0))
    assert cv.prepare(glass).infer_many([{}], beta=beta).marginal(4)[0, 1] == ground[4]


def test_ties_without_frustration_are_answered_at_any_temperature():
    post = cv.infer(cv.ising(cv.graphs.lattice((3, 3)), 0.7), beta=1e18)
    assert_allclose(post.marginals.flat, 0.5)
    assert post.entropy == pytest.approx(math.log(2))


def test_a_large_cold_model_is_judged_by_its_neighbourhoods(rng):
    n = 20_000
    chain = cv.ising(cv.graphs.chain(n), rng.choice([-1.0, 1.0], n - 1), fields=rng.choice([-1.0, 1.0], n))
    assert cv.infer(chain, beta=1e7).entropy == pytest.approx(cv.infer(chain, beta=100).entropy)


def test_a_state_that_only_a_likelihood_favours_is_not_taken_for_the_ground_state():
    model = cv.ising([[0, 1]], -1.0, fields=[2, 3, 1e-9], n=3)
    for post in answered(cv.infer, model, beta=1e12, likelihoods={2: [1e-15, 1]}):
        assert post.marginal(2)[0] == 1
    clear = cv.ising([[0, 1]], -1.0, fields=[2, 3, 1], n=3)
    assert cv.infer(clear, beta=1e12, likelihoods={2: [1e-15, 1]}).marginal(2)[0] == 1


def test_small_weights_that_break_a_tie_among_huge_ones_are_seen_or_refused():
    triangle, fields = [[0, 1], [1, 2], [0, 2]], [1, 2, -3]
    assert cv.most_probable(cv.ising(triangle, -1e12, fields=fields)).states.tolist() == [0, 0, 1]
    assert cv.most_probable(cv.ising(triangle, -1.0), beta=1e18).log_weight == 1e18
    for question in (cv.most_probable, lambda model: cv.top_states(model, 3)):
        with pytest.raises(cv.TooLargeError, match="rounding hides"):
            question(cv.ising(triangle, -1e18, fields=fields))
