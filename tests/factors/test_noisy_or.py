import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import Enumeration
from questions import check_every_question

import cavity as cv


def diagnosis(rng, causes=50, findings=3):
    priors, strengths = rng.uniform(0.01, 0.1, causes), rng.random((findings, causes))
    orders = rng.random((findings, causes)).argsort(axis=1)
    scopes = np.c_[orders, causes + np.arange(findings)]
    blocks = [
        cv.NoisyOr(scopes, np.take_along_axis(strengths, orders, 1), 0.01),
        cv.Table(np.arange(causes)[:, None], np.c_[1 - priors, priors]),
    ]
    return cv.Model([2] * (causes + findings), blocks), priors, strengths


def chance_of_all(priors, strengths):
    """P(every finding is present), by inclusion and exclusion."""
    return sum(
        (-0.99) ** sum(absent) * np.prod(1 - priors + priors * ((1 - strengths.T) ** absent).prod(axis=1))
        for absent in np.ndindex(*[2] * len(strengths))
    )


def test_the_value_is_the_textbook_probability():
    block = cv.NoisyOr([0, 1, 2], [0.8, 0.5], leak=0.1)
    for x in np.ndindex(2, 2):
        absent = 0.9 * 0.2 ** x[0] * 0.5 ** x[1]
        assert_allclose(np.exp(block.log_tables()[0][x]), [absent, 1 - absent])


@pytest.mark.parametrize(("findings", "method"), [(1, "tree"), (3, "junction tree")])
def test_fifty_causes_are_exact(findings, method, rng):
    model, priors, strengths = diagnosis(rng, findings=findings)
    post, whole = cv.infer(model, evidence={50 + f: 1 for f in range(findings)}), chance_of_all(priors, strengths)
    given = [priors[i] * chance_of_all(np.where(np.arange(50) == i, 1, priors), strengths) / whole for i in range(50)]

    assert (post.method, len(post.marginals)) == (method, 50 + findings)
    assert post.log_z == pytest.approx(math.log(whole))
    assert_allclose(post.marginals[:50, 1], given)
    assert_allclose(post.sample(4000, rng=0).mean(axis=0), post.marginals[:, 1], atol=0.03)


@pytest.mark.parametrize("strength", [1e-200, 1 - 1e-12])
def test_faint_outcomes_keep_their_digits(strength):
    model = cv.Model([2] * 41, [cv.NoisyOr(range(41), strength)])
    present = dict.fromkeys(range(40), 1)
    quiet = 40 * math.log1p(-strength)
    assert cv.partition_function(model, evidence=present | {40: 0}).log_z == pytest.approx(quiet)
    assert cv.partition_function(model, evidence=present | {40: 1}).log_z == pytest.approx(math.log(-math.expm1(quiet)))


def test_a_middling_factor_answers_every_question_from_its_table(rng):
    check_every_question(diagnosis(rng, 13, 2)[0], {"evidence": {13: 1}, "beta": 0.5})


@pytest.mark.parametrize("findings", [1, 2])
@pytest.mark.parametrize(
    "ask",
    [
        cv.most_probable,
        lambda model: cv.most_probable(model, method=cv.BP()),
        lambda model: cv.top_states(model, 2),
        lambda model: cv.infer(model, beta=2.0),
        lambda model: cv.infer(model, beta=2.0, method=cv.BP()),
        lambda model: cv.infer(model).entropy,
        lambda model: cv.sweep(model, [1.0]),
    ],
)
def test_what_needs_the_table_of_a_wide_factor_is_refused(ask, findings, rng):
    with pytest.raises(cv.TooLargeError, match=r"<NoisyOr: \d × 51 variables>"):
        ask(diagnosis(rng, findings=findings)[0])


def test_a_network_file_holds_its_table(tmp_path, rng):
    model = diagnosis(rng, 3, 2)[0]
    cv.write(model, tmp_path / "net.bif")
    assert_allclose(Enumeration(cv.read(tmp_path / "net.bif")).p, Enumeration(model).p)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: cv.NoisyOr([0, 1, 2], [0.5, 1.2]), r"strengths\[1\] is 1.2.*from 0 to 1"),
        (lambda: cv.NoisyOr([0, 1], np.nan), "strengths is nan"),
        (lambda: cv.NoisyOr([0, 1], 0.5, leak=-0.1), "leak is -0.1"),
        (lambda: cv.NoisyOr([0, 1], [0.5, 0.5]), "each of 1 causes"),
        (lambda: cv.NoisyOr([], 0.5), "at least one variable"),
        (lambda: cv.Model([2, 3], [cv.NoisyOr([0, 1], 0.5)]), "variable 1 has 3 states.*NoisyOr"),
    ],
)
def test_bad_noisy_ors_are_refused_by_name(build, message):
    with pytest.raises(ValueError, match=message):
        build()
