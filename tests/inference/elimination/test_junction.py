import math
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import Enumeration, random_case, random_factor
from questions import check_every_question

import cavity as cv
from cavity.inference.auto import division

STYLES = ["soft", "zeros", "ties", "extreme"]


def glass(side, rng, *, periodic=False, strength=1.0):
    edges = rng.permutation(side * side)[cv.graphs.lattice((side, side), periodic=periodic)]
    return cv.ising(edges, strength * rng.normal(size=len(edges)), fields=rng.normal(size=side * side))


def dense_case(seed, style, n=15):
    rng = np.random.default_rng(seed)
    cardinalities = rng.choice([2, 2, 2, 3], size=n).tolist()
    scopes = [[i, j] for i in range(n) for j in range(i) if rng.random() < 0.85]
    styles = rng.choice([style, "soft"], size=len(scopes), p=[0.05, 0.95])
    return cv.Model(
        cardinalities, [random_factor(rng, s, cardinalities, own) for s, own in zip(scopes, styles, strict=True)]
    )


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("beta", [0.0, 0.7, 40.0, 1e4])
@pytest.mark.parametrize(("loops", "repeats"), [(0, True), (3, False)])
def test_every_question_matches_enumeration(style, beta, loops, repeats):
    for seed in range(16):
        check_every_question(*random_case(seed, style, loops=loops, repeats=repeats, beta=beta))


@pytest.mark.parametrize("style", ["soft", "zeros", "extreme"])
def test_conditioning_under_a_memory_limit_changes_no_answer(style):
    model = dense_case(1, style)
    assert Enumeration(model).possible
    whole = cv.prepare(model, threads=1)
    limit = whole.memory - 0.7 * (whole.memory - 650_000)
    assert cv.prepare(model, memory=limit, threads=1).memory <= limit < whole.memory
    check_every_question(
        model, {"evidence": {}, "likelihoods": {}, "beta": 1.0}, "junction tree", memory=limit, threads=1
    )


def test_marginal_map_conditions_only_on_the_variables_asked():
    model, over = dense_case(1, "soft"), [3, 1, 7, 9, 12]
    truth, whole = Enumeration(model), cv.prepare(model, threads=1).memory
    best = cv.most_probable(model, over=over, memory=whole / 2, threads=1)
    assert best.log_weight == pytest.approx(truth.log_z + np.log(truth.joint(over).max()))
    with pytest.raises(cv.TooLargeError):
        cv.most_probable(model, over=[3], memory=whole / 8, threads=1, method=cv.Exact())


@pytest.mark.parametrize("seed", range(6))
def test_wide_structured_factors_match_enumeration(seed):
    rng = np.random.default_rng(seed)
    wide = np.array([rng.choice(12, size=9, replace=False) for _ in range(6)])
    factors = [
        cv.Parity(wide[:2], parity=[0, 1]),
        cv.Ising(wide[2:4], rng.normal(size=2)),
        cv.Clause(wide[4:], negated=rng.integers(2, size=(2, 9))),
        cv.Clause(wide[:2, :7], negated=rng.integers(2, size=7)),
        cv.Ising(np.arange(12)[:, None], 2 * rng.normal(size=12)),
    ]
    check_every_question(cv.Model([2] * 12, factors), {"evidence": {0: 1}, "likelihoods": {}, "beta": 0.8})


def test_checks_and_clauses_on_hundreds_of_bits_are_counted():
    model = cv.Model([2] * 300, [cv.Parity(range(200)), cv.Parity(range(100, 300)), cv.Clause(range(50, 250))])
    count = cv.partition_function(model)
    assert (count.guarantee, count.log_z) == ("exact", pytest.approx(298 * math.log(2)))


@pytest.mark.parametrize("beta", [1.0, 300.0])
def test_large_alphabets_match_a_matrix_product(beta, rng):
    sizes = [70, 3, 1100, 9, 37]
    logs = [rng.normal(size=(a, b)) / beta for a, b in zip(sizes, sizes[1:] + sizes[:1], strict=True)]
    logs[0][0, 0] = -5
    ring = cv.Model(sizes, [cv.Table([i, (i + 1) % 5], log_values=table) for i, table in enumerate(logs)])
    around = np.linalg.multi_dot([np.exp(beta * table) for table in logs])
    post = cv.infer(ring, beta=beta)
    assert post.log_z == pytest.approx(np.log(np.trace(around)))
    assert_allclose(post.marginal(0), np.diag(around) / np.trace(around))


def test_a_ring_of_a_hundred_thousand_spins():
    post = cv.infer(cv.ising(cv.graphs.chain(100_000, periodic=True), 1.0, fields=0.1))
    assert post.method == "junction tree"
    assert_allclose(np.asarray(post.marginals) @ [1, -1], 0.5949145396, atol=1e-10)


def test_a_grid_gets_its_true_width_however_it_is_numbered(rng):
    assert cv.prepare(glass(20, rng)).width in (20, 21)


@pytest.mark.parametrize("beta", [1.0, 200.0])
def test_threads_change_no_bit(beta, rng):
    model = glass(17, rng)
    one, three = (cv.infer(model, beta=beta, threads=threads) for threads in (1, 3))
    assert np.array_equal(one.marginals.flat, three.marginals.flat)
    assert one.log_z == three.log_z == pytest.approx(three.entropy - beta * three.energy)


@pytest.mark.parametrize("memory", [None, 16e6])
def test_the_predicted_memory_holds(memory, rng):
    model = glass(16, rng)
    predicted = cv.prepare(model, memory=memory).memory
    cv.infer(model, memory=memory)
    tracemalloc.start()
    post = cv.infer(model, memory=memory)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert post.guarantee == "exact"
    assert 0.7 * predicted < peak <= predicted <= (memory or math.inf)


def test_a_model_that_is_too_wide_gets_an_estimate_and_a_price(rng):
    model = glass(45, rng, strength=0.2)
    post = cv.infer(model)
    assert (post.guarantee, post.method, post.converged) == ("estimate", "bp", True)
    assert 45 <= post.exact_cost.width <= 46
    assert "an exact answer needs about" in repr(post)
    assert not cv.prepare(model).exact
    with pytest.raises(cv.TooLargeError, match=r"needs about .* at width 4\d, but the limits are") as caught:
        cv.infer(model, method=cv.Exact())
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_large_lattice_is_judged_from_a_piece(monkeypatch):
    monkeypatch.setattr(division, "plan_scheme", pytest.fail)
    post = cv.infer(cv.ising(cv.graphs.lattice((300, 300)), 0.1, fields=0.1))
    assert (post.guarantee, post.exact_cost.at_least) == ("estimate", True)


def test_evidence_can_make_a_large_lattice_exact():
    side = 150
    walls = {i: 0 for i in range(side * side) if i // side % 4 == 0}
    assert cv.infer(cv.ising(cv.graphs.lattice((side, side)), 0.3), evidence=walls).guarantee == "exact"


@pytest.mark.parametrize("side", [40, 150])
def test_each_component_gets_its_own_engine(side, rng):
    small, question = random_case(3, "soft", loops=3)
    wide, n = glass(side, rng, strength=0.2), len(small.variables)
    moved = [cv.Ising(block.scopes + n, block.couplings) for block in wide.factors]
    chain = cv.Ising(cv.graphs.chain(50) + n + side * side, 0.5)
    model = cv.Model([*small.cardinalities, *wide.cardinalities, *[2] * 50], [*small.factors, *moved, chain])
    post, truth, alone = cv.infer(model, **question), Enumeration(small, **question), cv.infer(wide)

    assert (post.guarantee, post.method.count(" and ")) == ("estimate", 1 + (side > 40))
    assert_allclose(np.concatenate(post.marginals[:n]), truth.marginals, atol=1e-12)
    assert post.log_z == pytest.approx(truth.log_z + alone.log_z + math.log(2) + 49 * math.log(2 * math.cosh(0.5)))
    assert post.energy == pytest.approx(truth.energy + alone.energy - 24.5 * math.tanh(0.5))
    assert_allclose(post.joint([1, n, 0]), truth.joint([1, 0])[:, None] * alone.marginal(0)[:, None], atol=1e-9)
    last = len(model.variables) - 1
    assert_allclose(post.correlation(last, [last - 2, n]), [math.tanh(0.5) ** 2, 0])
    assert_allclose(post.factor_beliefs(len(small.factors)), alone.factor_beliefs(0), atol=1e-8)
    assert cv.infer(model, warm_start=post, **question).sweeps == 1
    assert truth.log_weights[tuple(cv.most_probable(model, **question).states[:n])] == pytest.approx(truth.best)
    assert_allclose(pickle.loads(pickle.dumps(post)).joint([0, 1]), truth.joint([0, 1]))


def test_components_that_do_not_fit_together_are_solved_in_turn(rng):
    one = glass(13, rng)
    twice = [cv.Ising(block.scopes + shift, block.couplings) for shift in (0, 169, 338) for block in one.factors]
    post = cv.infer(cv.Model([2] * 507, twice), memory=0.8 * cv.prepare(one).memory, method=cv.Exact())
    assert post.log_z == pytest.approx(3 * cv.infer(one).log_z)
    assert post.sample(4, rng=0).shape == (4, 507)


def test_a_contradiction_names_few_of_many_observations():
    names = [f"x{i}" for i in range(400)]
    model = cv.Model(
        dict.fromkeys(names, ("off", "on")), [cv.Parity([["x7", "x200", "x390"], ["x390", "x200", "x31"]])]
    )
    evidence = {name: "on" if name == "x31" else "off" for name in names if name not in ("x200", "x390")}
    with pytest.raises(cv.ContradictionError, match="x7=off, x31=on cannot hold together") as caught:
        cv.infer(model, evidence=evidence)
    assert pickle.loads(pickle.dumps(caught.value)).observations == {"x7": "off", "x31": "on"}


@pytest.mark.parametrize("over", [[], [0]])
def test_marginal_map_with_nothing_left_to_choose_is_ln_z_or_a_refusal(over, rng):
    model = glass(14, rng)
    log_z = cv.infer(model, evidence={0: 0}).log_z
    assert cv.most_probable(model, over=over, evidence={0: 0}).log_weight == pytest.approx(log_z)
    with pytest.raises(cv.TooLargeError, match="conditioning"):
        cv.most_probable(model, over=over, evidence={0: 0}, memory=cv.prepare(model).memory / 3, method=cv.Exact())


def test_threads_do_not_change_the_plan_under_a_memory_limit(rng):
    model = glass(14, rng)
    limit = 0.7 * cv.prepare(model, threads=1).memory
    one, many = (cv.infer(model, memory=limit, threads=threads).sample(3, rng=0) for threads in (1, 16))
    assert np.array_equal(one, many)


def test_ties_are_counted_or_refused_but_never_lost_in_rounding():
    frustrated = cv.ising([[0, 1], [1, 2], [0, 2]], -1.0, fields=0.1)
    assert cv.infer(frustrated, beta=1e7).entropy == pytest.approx(math.log(3))
    with pytest.raises(cv.TooLargeError, match="rounding"):
        cv.infer(frustrated, beta=1e17)


def test_a_plan_s_evidence_and_a_query_s_can_clash():
    plan = cv.prepare(cv.ising([[0, 1], [1, 2], [0, 2]]), evidence={0: 0})
    with pytest.raises(cv.ContradictionError, match="0=1, 0=0 cannot hold together"):
        plan.infer(evidence={0: 1})
