import pickle

import numpy as np
import pytest
from oracles import TextbookBP

import cavity as cv


def glass(rng):
    edges = cv.graphs.lattice((4, 4), periodic=True)
    return cv.ising(edges, rng.normal(size=len(edges)), fields=0.2)


def test_news_travels_along_a_chain_one_bond_a_sweep():
    results = list(cv.iterate(cv.ising(cv.graphs.chain(6), 1.0), evidence={0: 0}))
    for sweeps, post in enumerate(results):
        assert post.sweeps == sweeps
        assert post.marginals @ [1, -1] == pytest.approx(np.tanh(1) ** np.arange(6) * (np.arange(6) <= sweeps))
        assert post.messages.to_variables(0)[1][-1, 0] == pytest.approx(post.marginal(5)[0])
    assert [(post.guarantee, post.converged) for post in results] == [("estimate", False)] * 6 + [("exact", True)]


def test_a_loose_tolerance_on_a_tree_stays_an_estimate():
    *_, last = cv.iterate(cv.ising(cv.graphs.chain(30), 0.5), evidence={0: 0}, method=cv.BP(tol=0.1))
    assert (last.converged, last.guarantee, last.marginal(10)[0]) == (True, "estimate", 0.5)


@pytest.mark.parametrize("beta", [0.4, 3.0])
@pytest.mark.parametrize("options", [{}, {"schedule": "residual"}, {"damping": 0.3}, {"tol": 0}])
def test_it_ends_where_infer_does(rng, beta, options):
    model, question = glass(rng), {"beta": beta, "method": cv.BP(max_sweeps=130, **options), "evidence": {3: 1}}
    (*_, last), post = cv.iterate(model, **question), cv.infer(model, **question)
    assert (last.converged, last.guarantee, last.log_z) == (post.converged, "estimate", pytest.approx(post.log_z))
    assert last.residuals == pytest.approx(post.residuals)
    assert last.marginals.flat == pytest.approx(post.marginals.flat)


def test_it_goes_on_in_logarithms_without_repeating_a_sweep():
    # Around these loops each sweep doubles the log odds, until no probability can hold them.
    model = cv.Model([2] * 2, [cv.Parity([[0, 1]] * 3), cv.Table([0], [0.6, 0.4])])
    book, results = TextbookBP(model), list(cv.iterate(model, method=cv.BP(tol=0, max_sweeps=11)))
    assert [post.sweeps for post in results] == list(range(12))
    assert (results[0].beliefs.ring.linear, results[-1].beliefs.ring.linear) == (True, False)
    for post in results:
        assert np.diff(post.messages.to_variables(0, log=True)[0][0]) == pytest.approx(np.diff(book.messages[0][0]))
        book.sweep()


def test_it_leaves_an_unstable_paramagnet_as_infer_does():
    magnet = cv.ising(cv.graphs.lattice((4, 4), periodic=True), 0.5)
    results, post = list(cv.iterate(magnet)), cv.infer(magnet, method=cv.BP())
    assert [each.sweeps for each in results] == list(range(post.sweeps + 1))
    assert [each.converged for each in results] == [False] * post.sweeps + [True]
    assert (results[1].marginal(0)[0], results[-1].marginal(0)[0]) == pytest.approx((0.5, post.marginal(0)[0]))
    assert len(list(cv.iterate(magnet, method=cv.BP(leave_unstable=False)))) == 2


def test_a_long_run_from_the_ordered_start_is_that_of_infer():
    colouring = cv.potts(cv.graphs.lattice((4, 4), periodic=True), -np.inf, q=3)
    post, (*_, last) = cv.infer(colouring, method=cv.BP()), cv.iterate(colouring)
    assert post.sweeps > 400
    assert last.residuals == pytest.approx(post.residuals)


def test_results_and_the_iterator_can_be_pickled(rng):
    steps = cv.iterate(glass(rng), beta=0.3)
    first, second = next(steps), next(steps)
    copied, rest = pickle.loads(pickle.dumps((second, steps)))
    assert (first.sweeps, copied.bethe_terms.log_z) == (0, second.bethe_terms.log_z)
    assert [post.log_z for post in rest] == [post.log_z for post in steps]


def test_warm_starts_limits_and_progress(rng):
    model, reports = glass(rng), []
    post = cv.infer(model, beta=0.3, method=cv.BP())
    assert next(cv.iterate(model, beta=0.3, warm_start=post)).marginals.flat == pytest.approx(post.marginals.flat)
    results = list(cv.iterate(model, time_limit=0, progress=lambda *report: reports.append(report)))
    assert (len(results), results[-1].converged, reports[-1][:2]) == (2, False, ("belief propagation", 1))


def test_bad_input_is_refused_at_the_call_and_contradictions_are_explained():
    model = cv.Model([2] * 3, [cv.Parity([[0, 1], [1, 2]])])
    for options in ({"method": cv.Exact()}, {"threads": 0}, {"evidence": {7: 0}}, {"warm_start": 3}):
        with pytest.raises((TypeError, ValueError), match=next(iter(options))):
            cv.iterate(model, **options)
    with pytest.raises(cv.ContradictionError, match="0=0, 2=1"):
        list(cv.iterate(model, evidence={0: 0, 2: 1}))
