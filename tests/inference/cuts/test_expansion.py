"""Expansion moves against every move, tried one by one."""

import itertools

import numpy as np
import pytest
from cut_cases import finished, posed, sizes
from oracles import Enumeration

import cavity as cv
from cavity._core.budget import Budget
from cavity._core.errors import Impossible
from cavity.inference.cuts.expansion import expansion_moves
from cavity.inference.weights import log_weight


def labelling(rng, style, metric):
    n, q = 6, rng.integers(2, 5)
    pairs = np.array([rng.choice(n, 2, replace=False) for _ in range(10)])
    logs = np.where(rng.random((n, q)) < 0.2 * (style == "hard"), -np.inf, -3 * sizes(rng, style, (n, q)))
    logs[range(n), rng.integers(q, size=n)] = 0.0
    blocks = [
        cv.Potts(pairs[:4], sizes(rng, style, 4)),
        cv.Distance(pairs[4:8], sizes(rng, style, 4), cap=2 if metric else 5, power=1 if metric else 2),
        cv.Table(np.arange(n)[:, None], log_values=logs),
    ]
    if metric:
        equal = np.where(np.eye(q), 0.0, -np.inf if style == "hard" else -sizes(rng, style, ()))
        return cv.Model([q] * n, [*blocks, cv.Table(pairs[8:], log_values=equal)])
    tables = np.where(rng.random((2, q, q)) < 0.3 * (style == "hard"), -np.inf, sizes(rng, style, (2, q, q)))
    blocks += [cv.Table(pairs[8:], log_values=tables), cv.Table([0, n], log_values=sizes(rng, style, (q, 5)))]
    return cv.Model([q] * n + [5], blocks)


@pytest.mark.parametrize("style", ["plain", "ties", "hard", "tiny"])
def test_no_expansion_improves_the_end_on_metric_bonds(style):
    for seed in range(40):
        model = labelling(np.random.default_rng(seed), style, metric=True)
        finished(expansion_moves, incumbent := posed(model))
        weights, states = Enumeration(model).log_weights, incumbent.states
        assert incumbent.log_weight == pytest.approx(weights[tuple(states)])
        movers = np.array(list(itertools.product([False, True], repeat=6)))
        for label in range(model.cardinalities[0]):
            best = weights[tuple(np.where(movers, label, states).T)].max()
            assert best == -np.inf or best - incumbent.log_weight <= 1e-12 * abs(best)


@pytest.mark.parametrize("style", ["plain", "ties", "hard", "wide"])
def test_moves_on_any_tables_keep_the_evidence_and_true_weights(style):
    gains = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        model, beta = labelling(rng, style, metric=False), rng.choice([1.0, 1.0, 0.0, 1e50])
        incumbent = posed(model, {6: 3}, beta=beta)
        incumbent.offer(np.r_[rng.integers(model.cardinalities[0], size=6), 3], "a guess")
        start = incumbent.log_weight
        finished(expansion_moves, incumbent)
        assert incumbent.states[6] == 3
        assert incumbent.log_weight == pytest.approx(
            log_weight(incumbent.graph, incumbent.conditions, incumbent.states)
        )
        gains += incumbent.log_weight > start
    assert gains >= 20


def noisy_image(rng, weight=1.0):
    logs = -((np.arange(900)[:, None] // 150 + rng.normal(0, 2, (900, 1)) - np.arange(8)) ** 2) / 4
    bonds = cv.Distance(cv.graphs.lattice(30, 30), weight, cap=3)
    return cv.Model([8] * 900, [bonds, cv.Table(np.arange(900)[:, None], log_values=logs)])


def test_kept_flows_give_the_states_of_fresh_ones(rng):
    model, found = noisy_image(rng), []
    for memory in 1e9, 5e5, 2.3e5:
        finished(expansion_moves, incumbent := posed(model), memory=memory)
        found.append(incumbent.states.tolist())
    assert found[0] == found[1] == found[2]
    assert expansion_moves(posed(model), Budget(memory=1e5)) is None


def test_small_costs_count_once_huge_ones_are_gone(rng):
    model = noisy_image(rng, weight=1e60)
    finished(expansion_moves, incumbent := posed(model))
    assert incumbent.log_weight == pytest.approx(max(model.log_weight([x] * 900) for x in range(8)))


def test_it_goes_on_from_a_better_state_of_another_method(rng):
    model = noisy_image(rng)
    finished(expansion_moves, solved := posed(model))
    spoilt, incumbent = solved.states.copy(), posed(model)
    spoilt[0] = 7
    steps = expansion_moves(incumbent, Budget())
    next(steps)
    incumbent.offer(spoilt, "another method")
    assert len(list(steps)) <= 2 * 8
    assert (incumbent.states == solved.states).all()


def test_wider_factors_are_declined_and_an_empty_prior_is_impossible():
    assert expansion_moves(posed(cv.ising([[0, 1, 2]])), Budget()) is None
    with pytest.raises(Impossible):
        finished(expansion_moves, posed(cv.potts([[0, 1]], 1.0, q=3), {0: 1}, {0: [1.0, 0.0, 1.0]}))
