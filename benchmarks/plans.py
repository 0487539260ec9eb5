"""Queries to a plan, and inputs that should cost no more than their plain twins."""

from functools import partial

import numpy as np
from exact import AGREEMENT, both_networks
from timing import Row, best_times, cores, seconds

import cavity as cv

QUERIES = 300


def prepared_queries():
    for name, target in (("asia", 1), ("alarm", 5)):
        mine, other = query_times(name)
        work, ratio = f"a prepared query on {name}, all posteriors", other / mine
        yield Row(
            work, seconds(mine), f"pyAgrum {seconds(other)}", f"{ratio:.1f}× faster", f"{target}×", ratio >= target
        )


def query_times(name):
    import pyagrum as gum

    (model, network), rng = both_networks(name), np.random.default_rng(0)
    names, plan = model.variables, cv.prepare(model, threads=1)
    rows = [
        {names[i]: model.states_at(i)[state[i]] for i in rng.choice(len(names), max(len(names) // 5, 2), replace=False)}
        for state in plan.infer().sample(QUERIES, rng=rng)
    ]

    def ours():
        return [plan.infer(evidence=row).marginals.flat for row in rows][-1]

    def theirs(engine):
        for row in rows:
            engine.setEvidence(row)
            engine.makeInference()
            posteriors = [engine.posterior(name) for name in names]
        return np.concatenate([posterior.tolist() for posterior in posteriors])

    engines = [kind(network) for kind in (gum.LazyPropagation, gum.ShaferShenoyInference)]
    for engine in engines:
        engine.setNumberOfThreads(1)
        np.testing.assert_allclose(ours(), theirs(engine), atol=AGREEMENT)
    with cores(1):
        mine, *others = best_times(ours, *(partial(theirs, engine) for engine in engines), rounds=3)
    return mine / QUERIES, min(others) / QUERIES


def overheads():
    rng, edges = np.random.default_rng(0), cv.graphs.lattice((35, 35))
    wide, evidence = cv.ising(edges, 0.2 * rng.normal(size=len(edges)), fields=0.2), {0: 1, 7: 0, 100: 1}
    query = partial(cv.prepare(wide, threads=1).infer, evidence=evidence)
    plain = partial(cv.infer, wide, evidence=evidence, method=cv.BP(), threads=1)
    yield compared("a prepared query on a 35×35 lattice", query, "BP()", plain, 2)

    logs = -1.05 * (rng.uniform(0, 20, (10**5, 1)) - np.arange(20)) ** 2
    faint, clipped = (partial(cv.infer, chain(each), threads=1) for each in (logs, np.maximum(logs, -60)))
    yield compared("a 20-state chain with log-likelihoods down to -400", faint, "clipped at -60", clipped, 2)

    few, many = (partial(many_blocks, count) for count in (10**4, 10**5))
    yield compared("10⁵ one-factor blocks: building, infer and every belief", many, "10⁴", few, 13, rounds=2)


def chain(logs):
    steps, q = logs.shape
    transitions = cv.Table(cv.graphs.chain(steps), np.random.default_rng(0).dirichlet(np.ones(q), q))
    return cv.Model([q] * steps, [transitions, cv.Table(np.arange(steps)[:, None], log_values=logs)])


def many_blocks(count):
    edges = cv.graphs.lattice((count // 3, 2))
    tables = 1 + np.random.default_rng(0).random((len(edges), 2, 2))
    post = cv.infer(cv.Model([2] * (edges.max() + 1), list(map(cv.Table, edges, tables))), threads=1)
    return [post.factor_beliefs(block) for block in range(len(edges))]


def compared(work, ours, rival, theirs, limit, rounds=7):
    with cores(1):
        mine, other = best_times(ours, theirs, rounds=rounds)
    ratio = mine / other
    return Row(
        work, seconds(mine), f"{rival} {seconds(other)}", f"{ratio:.2f}× the time", f"at most {limit}×", ratio <= limit
    )
