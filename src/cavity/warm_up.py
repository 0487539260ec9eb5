"""Compiling ahead: every kind of question is asked of small models, one for each form that a kernel can take."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
from scipy import sparse

from cavity import codes, graphs
from cavity._core.budget import Budget, Progress
from cavity._core.compiler.cache import cache
from cavity._core.errors import CavityError
from cavity.best_states import most_probable, top_states
from cavity.codes.decoders.clusters import MOST_CHECKS
from cavity.factors.clause import Clause
from cavity.factors.conformance import check_kernels
from cavity.factors.count import Count
from cavity.factors.distance import Distance
from cavity.factors.ising import Ising
from cavity.factors.noisy_or import NoisyOr
from cavity.factors.parity import Parity
from cavity.factors.table import Table
from cavity.factors.turned_noisy_or import noisy_or_at
from cavity.inference.auto.exact import Exact
from cavity.inference.auto.tempered import tempered_estimates
from cavity.inference.bp.loopy.engine import Problem
from cavity.inference.bp.loopy.settings import Schedule
from cavity.inference.cuts.expansion import expansion_moves
from cavity.inference.cuts.submodular import minimum_cut
from cavity.inference.dual.relaxation import Relaxation
from cavity.inference.dual.remainder import Remainder
from cavity.inference.incumbent import Incumbent
from cavity.inference.methods.boundary_mps import BoundaryMPS
from cavity.inference.methods.bp import BP
from cavity.inference.methods.join_graph import JoinGraph
from cavity.inference.methods.mini_buckets import MiniBuckets
from cavity.inference.methods.protocol import Request
from cavity.inference.methods.survey_propagation import SurveyPropagation
from cavity.inference.methods.tree_reweighted import TreeReweighted
from cavity.inference.methods.trws import TRWS
from cavity.inference.optimise.search import Search
from cavity.inference.proofs.prover import Prover
from cavity.learning.fitting import fit
from cavity.models.conditions import NO_CONDITIONS, Conditions
from cavity.models.model import Model
from cavity.models.spin_models import ising
from cavity.physics.population import population_dynamics
from cavity.physics.sweep import sweep
from cavity.plan import prepare
from cavity.questions import infer
from cavity.results.posterior import Posterior
from cavity.sequences.hidden_markov import HiddenMarkov
from cavity.structure.graph import FactorGraph, graph_of

# Kernels run on probabilities at the first, and on logarithms at the second.
_BETAS = (0.3, 1000.0)


def warm_up(progress: Progress | None = None) -> list[Path]:
    """Put every kernel into the cache, and return the folders that hold them."""
    steps, budget, failures = list(_steps()), Budget(progress=progress), len(cache.failures)
    # Rough answers serve here, so warnings that they are rough would only mislead.
    with budget, warnings.catch_warnings(action="ignore", category=UserWarning):
        for done, step in enumerate(steps):
            budget.report("warming up", done, len(steps))
            step()
            if len(cache.failures) > failures:
                raise CavityError(
                    f"compiled kernels cannot be saved in {cache.failures[-1]}; "
                    "set NUMBA_CACHE_DIR to a folder that you can write to, now and in later runs"
                )
        budget.report("warming up", len(steps), len(steps))
    return list(cache.used)


def _steps() -> Iterator[Callable[[], object]]:
    yield from (_ensembles, _sequences)
    # Ising pairs, other binary factors and larger variables each have kernels of their own.
    for build in (_spins, partial(_tables, 2), partial(_tables, 3)):
        yield from (partial(ask, build) for ask in (_trees, _junction_trees, _bounds, _searches, _large_models))
        yield from (partial(_propagation, build, schedule) for schedule in get_args(Schedule))
    yield from (partial(_huge_factor, 2, 18), partial(_huge_factor, 3, 12), _dense, _constraints, _codes, _fits)
    yield from (_networks, _lattices, _parities, _relaxations, _optimisers, _surveys)
    yield from (partial(_rarer_kind, build) for build in (_counts, _noisy_ors, _turned_noisy_ors, _distances))


Builder = Callable[[np.ndarray], Model]


def _spins(edges: np.ndarray) -> Model:
    return ising(edges, np.random.default_rng(0).normal(size=len(edges)), fields=0.1)


def _tables(q: int, edges: np.ndarray) -> Model:
    logs = np.random.default_rng(0).normal(size=(len(edges), q, q))
    # A zero keeps two-state tables from the kernels of Ising pairs.
    logs[-1, 0, 1] = -np.inf if q == 2 else 0.0
    return Model([q] * (int(edges.max()) + 1), [Table(edges, log_values=logs), Table([0], log_values=logs[0, 0])])


def _counts(edges: np.ndarray) -> Model:
    model = Model([2] * (int(edges.max()) + 1), [Count(edges, [1, 2, 3])])
    check_kernels(model.factors[0], Count.family)
    return model


def _noisy_ors(edges: np.ndarray) -> Model:
    """Only a wide factor keeps its structure."""
    size = int(edges.max()) + 1
    return Model([2] * (size + 20), [NoisyOr(edges, 0.5, 0.1), NoisyOr(range(size - 1, size + 20), 0.5)])


def _turned_noisy_ors(edges: np.ndarray) -> Model:
    model = _noisy_ors(edges)
    return model.with_factors(noisy_or_at(block.scopes, 0.5, 0.1, [True] * block.arity) for block in model.factors)


def _distances(edges: np.ndarray) -> Model:
    return Model([3] * (int(edges.max()) + 1), [Distance(edges, 0.5)])


def _rarer_kind(build: Builder) -> None:
    """Such a kind has its own copy of every kernel that passes messages, so only the usual questions are asked."""
    tree, loopy, method = build(graphs.chain(4)), build(graphs.lattice(3, 3)), BP(schedule="parallel")
    infer(tree).sample(2, rng=0)
    infer(loopy, method=method)
    if not tree.factors[0].sums_only:
        most_probable(tree)
        most_probable(loopy, method=method)


def _inspect(posterior: Posterior) -> list[object]:
    last = len(posterior.marginals) - 1
    return [posterior.energy, posterior.factor_beliefs(0), posterior.sample(2, rng=0), posterior.joint([0, last])]


def _trees(build: Builder) -> None:
    model = build(graphs.random_tree(12, rng=0))
    most_probable(model)
    for beta in _BETAS:
        _inspect(posterior := infer(model, beta=beta))
        posterior.joint([0, 5, 11])
        if max(model.cardinalities) == 2:
            posterior.correlation(*np.triu_indices(12))
    infer(ising([[0, 1, 2]], 1.0, fields=0.1)).correlation(*np.triu_indices(3))


def _junction_trees(build: Builder) -> None:
    model = build(graphs.lattice(3, 3))
    for beta in _BETAS:
        _inspect(infer(model, beta=beta, evidence={4: 0}, method=Exact()))
    top_states(model, 2)
    most_probable(model, over=[0, 1])
    plan, rows = prepare(model), [{0: 0}, {1: 1}]
    plan.infer_many(rows)
    plan.most_probable_many(rows)
    plan.expected_counts_many(rows)
    unequal = Table([0, 8], 1 - np.eye(model.cardinalities[0]))
    for each in (plan, prepare(Model(model.cardinalities, [*model.factors, unequal]))):
        each.expected_counts_many(rows, method=BP(tol=0, max_sweeps=1))
    for betas in ([1.0], np.linspace(0.1, 1, 16)):
        sweep(model, betas)


def _propagation(build: Builder, schedule: Schedule) -> None:
    model, method = build(graphs.lattice(3, 3)), BP(schedule=schedule)
    most_probable(model, method=method, warm_start=most_probable(model, method=method))
    for beta in _BETAS:
        _ = infer(model, beta=beta, method=method, warm_start=infer(model, beta=beta, method=method)).stability
    if schedule == "parallel":
        _inspect(infer(model, beta=_BETAS[0], method=method))
        sweep(model, _BETAS, method=method)


def _large_models(build: Builder) -> None:
    """Threads share a large model's factors in chunks, whose messages meet in kernels of their own."""
    model, method = build(graphs.lattice(300, 300)), BP(schedule="parallel", tol=0, max_sweeps=1)
    most_probable(model, method=method)
    most_probable(model, time_limit=0)
    for beta in _BETAS:
        infer(model, beta=beta, method=method)


def _huge_factor(q: int, arity: int) -> None:
    """A factor that would leave most lanes idle is worked on without them."""
    logs = np.random.default_rng(0).normal(size=(q,) * arity)
    model = Model([q] * arity, [Table(range(arity), log_values=logs), Table([0, 1], 1 + np.eye(q))])
    most_probable(model, method=BP(schedule="parallel", max_sweeps=2))
    infer(model, method=TreeReweighted(max_sweeps=1))
    for beta in _BETAS:
        _ = infer(model, beta=beta, method=BP(schedule="parallel")).stability


def _bounds(build: Builder) -> None:
    model = build(graphs.lattice(4, 4))
    for method in (JoinGraph(ibound=2), MiniBuckets(ibound=2, samples=100), TreeReweighted(max_sweeps=2)):
        _inspect(infer(model, beta=_BETAS[0], method=method, rng=0))
    most_probable(model, method=MiniBuckets(ibound=2), rng=0)

    # Whether a question gets as far as tempering depends on its errors, so that stage is run by hand.
    graph, request = (
        FactorGraph(model.cardinalities, model.factors),
        Request("posterior", None, Budget(threads=1).counting(1)),
    )
    next(tempered_estimates(graph, Conditions.check(model, None, None, 1.0), request), None)


def _searches(build: Builder) -> None:
    most_probable(build(graphs.random_regular(150, 5, rng=0)), memory="10MB", rng=0)


def _dense() -> None:
    """Large models are first tested for being too wide, in one way if they have zeros and in another if not."""
    edges = np.transpose(np.triu_indices(150, 1))
    for table in ([[2, 1], [1, 2]], [[2, 1], [1, 0]]):
        prepare(Model([2] * 150, [Table(edges, table)]))


def _constraints() -> None:
    """Zeros rule states out before an exact answer, and break a search's states, which are then repaired."""
    rng = np.random.default_rng(0)
    scopes = rng.random((630, 150)).argsort(axis=1)[:, :3]
    formula = Model([2] * 150, [Clause(scopes, negated=rng.random(scopes.shape) < 0.5)])
    search = Search(Problem.of(graph_of(formula), NO_CONDITIONS, Budget(threads=1)), None, rng)
    search.make_possible(0.1)
    search.improve(0.1)
    infer(Model([2] * 4, [Clause(graphs.chain(4, periodic=True))]), evidence={0: 0}, method=Exact())


def _parities() -> None:
    """A gap is substituted by columns in the first, and by rows in the second, which has several panels."""
    wide = np.random.default_rng(0).random((120, 400)).argsort(axis=1)[:, :100]
    for scopes in (graphs.lattice(3, 3), wide):
        infer(Model([2] * 600, [Parity(scopes), Table([0], [1, 2])]))


def _relaxations() -> None:
    for q in (3, 5):
        for beta in (1.0, 1e30):
            most_probable(_tables(q, graphs.lattice(3, 3)), beta=beta, method=TRWS())
    triples = Ising([[0, 1, 2], [1, 2, 3], [0, 2, 3], [0, 1, 3]], [1.0, 1.5, 0.7, -1.1])
    most_probable(Model([2] * 4, [triples, Ising([[0, 1], [1, 2], [0, 2]], -1.0)]), method=TRWS())


def _optimisers() -> None:
    """Which of these a question reaches depends on what the others prove, so they are run by hand."""
    magnet, dense = ising(graphs.lattice(3, 3), -1.0, fields=0.1), _spins(np.transpose(np.triu_indices(22, 1)))
    for model, engine in (
        (magnet, minimum_cut),
        (magnet, expansion_moves),
        (dense, lambda *work: Prover(*work).steps()),
        (_distances(graphs.lattice(3, 3)), _undecided),
        (_tables(3, graphs.lattice(3, 3)), _undecided),
    ):
        list(engine(Incumbent(graph_of(model), NO_CONDITIONS), Budget().counting(None)) or ())
    most_probable(ising(graphs.random_regular(150, 5, rng=0), -1.0), memory="10MB", rng=0)


def _undecided(incumbent: Incumbent, budget: Budget) -> Iterator[None]:
    yield from (relaxation := Relaxation(incumbent, budget)).tighten(max_sweeps=1)
    Remainder(relaxation).undecided()


def _surveys() -> None:
    ring = Model([2] * 40, [Clause(graphs.chain(40, periodic=True))])
    infer(ring, evidence={0: 0}, method=SurveyPropagation())
    most_probable(ring, evidence={0: 0}, method=SurveyPropagation())


def _ensembles() -> None:
    population_dynamics(mean_degree=3, fields=0.1, size=100, populations=4, sweeps=4, rng=0)


def _sequences() -> None:
    """Lanes hold eight sequences, or one of few states, or the states of one."""
    for q, count in ((2, 8), (2, 1), (8, 1)):
        hmm = HiddenMarkov(np.full(q, 1 / q), np.eye(q), np.eye(q))
        symbols = hmm.sample([3] * count, rng=0)[1]
        for ask in (hmm.infer, hmm.most_probable, partial(hmm.sample_paths, rng=0)):
            ask(symbols, lengths=[3] * count)
        hmm.online().update(0)


def _networks() -> None:
    chain = Model([2] * 3, [Table([0], [0.5, 0.5]), Table(graphs.chain(3), [[0.9, 0.1], [0.2, 0.8]])])
    infer(chain, targets=[0]).sample(rng=0)
    # What is left of this one has loops, and enough buckets for the way back to go only to the target.
    families = np.arange(80)[:, None] + np.arange(3)
    infer(Model([2] * 82, [Table(families, np.full((2, 2, 2), 0.5))]), targets=[75])


def _lattices() -> None:
    prepare(ising(graphs.lattice(22, 22)))
    infer(ising(graphs.lattice(32, 32, periodic=True), 1.0), beta=_BETAS[0])
    edges = np.roll(np.arange(9), 1)[graphs.lattice(3, 3)]
    _inspect(infer(_spins(edges), method=BoundaryMPS()))


def _fits() -> None:
    fit(ising([[0, 1]], 0.0), [[0, 0], [0, 1]], method="pseudolikelihood")


def _codes() -> None:
    code = codes.regular(96, 3, 6, rng=0)
    words = code.encode(np.zeros((8, code.k), dtype=np.uint8))
    noise = np.random.default_rng(0).normal(size=words.shape)
    for method in (codes.SumProduct(), codes.OSD(), codes.MinSum(bits=8)):
        for frames in (noise, noise[0], noise.astype(np.float32), noise[0].astype(np.float32)):
            codes.Decoder(code, method).decode(frames)
    faulty = codes.Code(code.matrix, priors=0.05, observables=np.ones((1, code.n)))
    paired = codes.Code([[1, 0, 1], [1, 0, 1], [0, 1, 1]], priors=0.1, observables=[[1, 0, 1]])
    long = codes.Code(sparse.eye_array(MOST_CHECKS + 1), priors=0.0)
    for each, way in ((faulty, codes.Consensus()), (paired, codes.Matching()), (long, codes.OSD())):
        codes.Decoder(each, way).decode_syndromes(np.ones(each.checks, dtype=np.uint8))
    codes.simulate(code, ebn0_db=1.0, modulation="16-qam", max_frames=64, rng=0, threads=1)
    codes.demodulate([1j], "qpsk", noise_variance=1.0)
    codes.simulate(faulty, max_frames=64, rng=0, threads=1)
    codes.simulate(code, ebn0_db=1.0, max_frames=64, rng=0, threads=1)
    codes.simulate(code, flip_probability=0.1, max_frames=64, rng=0, threads=1)
