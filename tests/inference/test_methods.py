"""Every method keeps the protocol, and a new one needs no change elsewhere."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cavity as cv
from cavity.inference.beliefs import Beliefs
from cavity.inference.bp import loopy_solution
from cavity.inference.methods.bp import LoopySolver
from cavity.inference.methods.protocol import Method

METHODS = [kind for name in cv.__all__ if isinstance(kind := getattr(cv, name), type) and issubclass(kind, Method)]
# Survey propagation takes only clauses, and has tests of its own.
METHODS.remove(cv.SurveyPropagation)
MODEL = cv.ising(cv.graphs.lattice((4, 4)), 0.1, fields=0.2)
QUESTIONS = {
    "posterior": lambda method: cv.infer(MODEL, method=method).marginals,
    "log_z": lambda method: cv.partition_function(MODEL, method=method).log_z,
    "best_state": lambda method: cv.most_probable(MODEL, method=method).log_weight,
    "marginal_map": lambda method: cv.most_probable(MODEL, over=[0, 5], method=method).log_weight,
    "sweep": lambda method: cv.sweep(MODEL, [0.5, 1.0], method=method).log_z,
}


@pytest.mark.parametrize("kind", METHODS)
@pytest.mark.parametrize("question", QUESTIONS)
def test_a_method_answers_the_questions_that_it_declares_and_refuses_the_others(kind, question):
    if question in kind.questions:
        assert_allclose(QUESTIONS[question](kind()), QUESTIONS[question](None), atol=0.01)
    else:
        with pytest.raises(ValueError, match=rf"method {kind.__name__} .*; use .*Exact\(\)"):
            QUESTIONS[question](kind())


@pytest.mark.parametrize("kind", METHODS)
def test_a_larger_model_is_predicted_to_cost_more(kind):
    small, large = (cv.prepare(cv.ising(cv.graphs.lattice((n, n)), 0.1)).cost_of(kind()) for n in (3, 16))
    assert 0 < small.seconds < large.seconds
    assert 0 < small.memory < large.memory
    assert "None" not in str(large)


def test_a_new_method_is_one_class():
    @dataclass(frozen=True)
    class OneSweep(Method):
        questions = ("posterior",)

        def solver(self, graph, conditions, request):
            return LoopySolver(graph, conditions, replace(cv.BP(), max_sweeps=1))

    assert cv.infer(MODEL, method=OneSweep()).sweeps == 1
    assert not cv.prepare(MODEL).infer_many([{0: 1}], method=OneSweep()).converged[0]
    with pytest.raises(ValueError, match="OneSweep finds no ln Z"):
        cv.partition_function(MODEL, method=OneSweep())


def test_marginals_alone_cost_no_log_z(monkeypatch):
    asked = []
    monkeypatch.setattr(loopy_solution, "log_z_of", lambda *_: asked.append(1) or 7.0)
    monkeypatch.setattr(Beliefs, "energy_and_entropy", None)
    post = cv.infer(MODEL, method=cv.BP(max_sweeps=2))
    assert (np.shape(post.marginals), post.converged, asked) == ((16, 2), False, [])
    assert (post.log_z, post.log_z, asked) == (7.0, 7.0, [1])


def test_a_wide_plan_is_made_again_when_new_zeros_narrow_it():
    def model(weights):
        return cv.Model(
            [2] * 1600, [cv.Ising(cv.graphs.lattice((40, 40)), 0.2), cv.Table(np.arange(1500)[:, None], weights)]
        )

    plan = cv.prepare(model([1, 1]))
    assert (plan.exact, plan.with_model(model([1, 2])).exact) == (False, False)
    assert plan.with_model(model([1, 0])).infer().log_z == pytest.approx(cv.infer(model([1, 0])).log_z, rel=1e-12)
