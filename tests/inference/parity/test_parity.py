import math
import pickle

import numpy as np
import pytest
from oracles import Enumeration
from parity_oracles import rank_of, xorsat

import cavity as cv
from cavity._core.budget import Budget
from cavity._core.errors import Impossible
from cavity.inference.incumbent import Incumbent
from cavity.inference.methods.parity import parity_solver
from cavity.inference.methods.protocol import Request
from cavity.inference.optimise.information_set import information_set
from cavity.inference.parity.checks import fixed_by_parity
from cavity.models.conditions import Conditions
from cavity.structure.graph import graph_of


def problem(model, evidence=None, likelihoods=None, beta=1.0):
    return graph_of(model), Conditions.check(model, evidence, likelihoods, beta)


def solver_of(model, seconds=30.0, memory=None, **question):
    return parity_solver(*problem(model, **question), seconds, Budget(memory=memory))


def ask(solver, question):
    return solver.solve(Request(question, None, Budget(threads=1)))


def random_case(seed):
    rng = np.random.default_rng(seed)
    n, scale = int(rng.integers(4, 11)), [1.0, 1.0, 100.0][seed % 3]
    sizes = [2] * n + [3, 1]
    scopes = [rng.permutation(n)[: rng.integers(2, 5)] for _ in range(rng.integers(1, n))]
    factors = [cv.Parity(scope, parity=rng.integers(2)) for scope in [*scopes, *[[0]] * (seed % 7 == 0)]]
    factors += [cv.Table([i], log_values=scale * rng.normal(size=sizes[i])) for i in range(seed % 5 * n // 4, n + 2)]
    factors += [cv.Table([], log_values=0.7)]
    question = {
        "evidence": {i: int(rng.integers(q)) for i, q in enumerate(sizes) if rng.random() < 0.15},
        "likelihoods": {i: rng.random(q) * (rng.random(q) < 0.9) for i, q in enumerate(sizes) if rng.random() < 0.1},
        "beta": float(rng.choice([0.0, 0.5, 1.0, 1.0, 1e4])),
    }
    return cv.Model(sizes, factors), question


@pytest.mark.parametrize("seed", range(150))
def test_every_answer_agrees_with_enumeration(seed):
    model, question = random_case(seed)
    truth, n, rng = Enumeration(model, **question), len(model.cardinalities) - 2, np.random.default_rng(seed)
    if not truth.possible:
        with pytest.raises(Impossible):
            solver_of(model, **question)
        return
    solver = pickle.loads(pickle.dumps(solver_of(model, **question)))
    solution = pickle.loads(pickle.dumps(ask(solver, "posterior").posterior))
    close = {"rel": 1e-7, "abs": 1e-300}
    assert [solution.log_z, ask(solver, "log_z").log_z] == pytest.approx([truth.log_z] * 2)
    assert solution.marginals == pytest.approx(truth.marginals, **close)
    assert solution.energy_and_entropy() == pytest.approx((truth.energy, truth.entropy), abs=1e-9)
    some = rng.permutation(n + 2)[: seed % 6].tolist()
    assert solution.joint(some) == pytest.approx(truth.joint(some), **close)
    first, second = rng.integers(n, size=(2, 8), dtype=np.int32)
    assert solution.correlations(first, second) == pytest.approx(list(map(truth.correlation, first, second)), abs=1e-9)
    for number, block in enumerate(model.factors):
        if block.arity > 1:
            assert solution.factor_beliefs(number)[0] == pytest.approx(truth.joint(block.scopes[0].tolist()), **close)
            assert np.array_equal(solution.potential_counts(number), np.exp(block.log_potentials))

    best = ask(solver, "best_state")
    assert [best.log_weight, truth.log_weights[*best.states]] == pytest.approx([truth.best] * 2)
    drawn, counts = solution.sample(4000, rng, Budget()), np.zeros(truth.p.shape)
    np.add.at(counts, tuple(drawn.T), 1)
    assert not counts[truth.p == 0].any()
    assert (np.abs(counts - 4000 * truth.p) <= 5 * np.sqrt(4000 * truth.p) + 4).all()


@pytest.mark.parametrize("planted", [False, True])
@pytest.mark.parametrize("density", [0.5, 0.85, 0.92, 1.0, 1.1])
def test_xorsat_has_the_count_and_the_frozen_bits_of_its_rank(density, planted):
    n = 2000
    model, scopes, parities = xorsat(n, int(density * n), 1, planted=planted)
    rows = scopes.tolist()
    rank = rank_of(rows)
    if rank_of(row + [n] * odd for row, odd in zip(rows, parities.tolist(), strict=True)) > rank:
        with pytest.raises(Impossible):
            solver_of(model)
        return
    solution = ask(solver_of(model), "posterior").posterior
    assert solution.log_z == pytest.approx((n - rank) * math.log(2), rel=1e-14)
    drawn = solution.sample(100, np.random.default_rng(0), Budget())
    assert (drawn[:, scopes].sum(axis=2) % 2 == parities).all()
    frozen = (drawn == drawn[0]).all(axis=0)
    assert np.array_equal(solution.marginals[1::2], np.where(frozen, drawn[0], 0.5))
    assert rank_of(rows + np.flatnonzero(frozen)[:, None].tolist()) == rank


def test_a_few_weights_in_a_large_space_agree_with_counts_under_evidence():
    model, scopes, _ = xorsat(1500, 1000, 2, planted=True)
    bits, weights = scopes[0].tolist(), np.array([[1.0, 2.0], [5.0, 1.0], [1.0, 1e-40]])
    joint = np.einsum("a,b,c->abc", *weights) * ask(solver_of(model), "posterior").posterior.joint(bits)
    solution = ask(solver_of(model, likelihoods=dict(zip(bits, weights, strict=True))), "posterior").posterior
    assert solution.log_z == pytest.approx(ask(solver_of(model), "log_z").log_z + math.log(joint.sum()))
    assert solution.joint(bits) == pytest.approx(joint / joint.sum(), rel=1e-12, abs=0)


def test_many_codewords_agree_with_the_junction_tree():
    rng = np.random.default_rng(3)
    model, likelihoods = xorsat(60, 31, 3, planted=True)[0], rng.random((60, 2))
    solver, truth = (
        solver_of(model, likelihoods=likelihoods),
        cv.infer(model, likelihoods=likelihoods, method=cv.Exact()),
    )
    solution = ask(solver, "posterior").posterior
    assert len(solver.codewords.leads) > 14
    assert solution.marginals == pytest.approx(truth.solution.marginals)
    assert [solution.log_z, solution.energy_and_entropy()[1]] == pytest.approx([truth.log_z, truth.entropy])
    assert solution.sample(4000, rng, Budget()).mean(axis=0) == pytest.approx(solution.marginals[1::2], abs=0.04)
    best = cv.most_probable(model, likelihoods=likelihoods, method=cv.Exact())
    assert ask(solver, "best_state").log_weight == pytest.approx(best.log_weight)


def test_it_declines_other_factors_and_what_is_too_dear():
    model = xorsat(3000, 2700, 0, planted=True)[0]
    assert solver_of(model) is not None
    assert solver_of(model, seconds=1e-4) is None
    assert solver_of(model, memory="100kB") is None
    assert solver_of(model, likelihoods=np.tile([0.9, 0.1], (3000, 1))) is None
    assert solver_of(cv.Model([2] * 3, [cv.Parity([0, 1]), cv.Ising([1, 2], 1.0)])) is None
    assert solver_of(cv.Model([2] * 3, [cv.Parity([0, 1, 2]), cv.Clause([1, 2])])) is None


@pytest.mark.parametrize("seed", range(60))
def test_checks_among_other_factors_fix_what_they_fix_alone(seed):
    model, question = random_case(seed)
    others = [cv.Ising([0, 1], 0.5), cv.Ising([1, 2, 3], 1.0), cv.Clause([0, 2])]
    mixed, truth = cv.Model(model.cardinalities, [*others, *model.factors]), Enumeration(model, **question)
    if not truth.possible:
        with pytest.raises(Impossible):
            fixed_by_parity(*problem(mixed, **question), 1.0, Budget())
        return
    valid, local = np.argwhere(truth.log_weights > -np.inf), [b for b in model.factors if b.arity < 2]
    before = np.argwhere(Enumeration(cv.Model(model.cardinalities, local), **question).log_weights > -np.inf)
    expected = np.flatnonzero((np.ptp(valid, axis=0) == 0) & (np.ptp(before, axis=0) > 0))
    bits, states = fixed_by_parity(*problem(mixed, **question), 1.0, Budget())
    assert (bits.tolist(), states.tolist()) == (expected.tolist(), valid[0, expected].tolist())

    incumbent = Incumbent(*problem(model, **question))
    list(information_set(incumbent, Budget().counting(1.0)))
    assert truth.log_weights[*incumbent.states] == pytest.approx(incumbent.log_weight)
    assert incumbent.log_weight > -np.inf
    assert not incumbent.proved or incumbent.log_weight == pytest.approx(truth.best)


@pytest.mark.parametrize("by_beliefs", [False, True])
def test_an_information_set_corrects_the_least_sure_bits(by_beliefs):
    rng, code = np.random.default_rng(0), cv.codes.regular(600, 3, 6, rng=0)
    word, unsure = code.encode(rng.integers(2, size=code.k)), rng.random(600) < 0.3
    llrs = np.where(unsure, rng.uniform(-1, 1, 600), 3 - 6.0 * word)
    logs = np.stack([llrs, -llrs], axis=1)
    model = cv.Model([2] * 600, [cv.Parity(code.matrix.indices.reshape(-1, 6))])
    incumbent = Incumbent(*problem(model, likelihoods=None if by_beliefs else np.exp(logs)))
    list(information_set(incumbent, Budget().counting(1.0), logs.ravel() if by_beliefs else None))
    assert np.array_equal(incumbent.states, word)


@pytest.mark.parametrize("checks", [100, 290])
def test_a_contradiction_is_proved_under_too_many_weights(checks):
    model, scopes, parities = xorsat(300, checks, 0, planted=True)
    model = model.with_factors([*model.factors, cv.Parity(scopes[0], parity=1 - parities[0])])
    with pytest.raises(Impossible):
        solver_of(model, likelihoods=np.tile([0.9, 0.1], (300, 1)))
