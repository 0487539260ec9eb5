"""The methods for one component's best state, in the order in which they are likely to end the work."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from cavity._core.budget import Budget
from cavity._core.errors import OutOfTime, TooLargeError
from cavity.inference.auto.division import divide
from cavity.inference.auto.relaxed import relaxed
from cavity.inference.auto.searched import improve_search
from cavity.inference.auto.wide import WideSolver
from cavity.inference.constraints.search import complete_search
from cavity.inference.cuts.layers import layered_cut
from cavity.inference.cuts.submodular import minimum_cut
from cavity.inference.incumbent import Incumbent
from cavity.inference.methods.orders import Orders
from cavity.inference.methods.parity import parity_solver
from cavity.inference.methods.protocol import Outcome, Request
from cavity.inference.methods.searching import run_search
from cavity.inference.optimise.information_set import information_set
from cavity.inference.optimise.linear.search import linear_programming
from cavity.inference.optimise.reinforcement import least_seconds
from cavity.inference.optimise.search import Search
from cavity.inference.planar.ground_state import ground_state
from cavity.inference.proofs.prover import Prover
from cavity.inference.surveys.decimation import decimate, decimation_seconds, random_like

Engine = Callable[[Incumbent, Budget], Iterator[None] | None]

# With no time limit, the methods but the local search share this much of the usual patience.
_PATIENCE = 0.5
# Each is a share of the time that is left when its turn comes.
_CUT, _MATCHING, _DECIMATION, _FIRST_SAT, _LINEAR, _RELAXATION, _LATER_SAT, _PROOF = (
    0.7,
    0.5,
    0.9,
    0.1,
    0.5,
    0.9,
    0.5,
    0.7,
)
# The prover's first turn, in seconds and as a share. Before a junction tree it gets a share of that tree's time.
_FIRST_PROOF, _FIRST_PROOF_SHARE, _BEFORE_A_TREE = 0.12, 0.1, 0.3
# Between frustrated spins a proof is rare, and the search makes better use of the time.
_SHARE_FOR_SPINS = 0.1
# The local search gets this share before the prover's long turn, and needs this many times its first state's time.
_FIRST_SEARCH, _SEARCH_MARGIN = 0.05, 3


class Portfolio:
    """`planned` says that the junction tree has been given all the time that it may have."""

    def __init__(self, wide: WideSolver, request: Request, *, planned: bool) -> None:
        self._wide, self._request, self._planned, self._rng = wide, request, planned, request.generator()
        self._incumbent = Incumbent(wide.graph, wide.conditions)
        self._budget = request.budget.patient(_PATIENCE * request.patience)
        self._prover = Prover(self._incumbent, self._budget)
        self._proof = self._prover.steps()

    def solve(self) -> Outcome:
        try:
            with self._budget:
                outcome = self._work()
        except KeyboardInterrupt:
            if self._incumbent.states is None:
                raise
            return Outcome.of(self._incumbent, exact_cost=self._wide.refused, interrupted=True)
        return outcome or Outcome.of(self._incumbent, exact_cost=None if self._incumbent.proved else self._wide.refused)

    def _work(self) -> Outcome | None:
        """None leaves the answer to the incumbent."""
        incumbent, graph, request = self._incumbent, self._wide.graph, self._request
        if (
            solver := parity_solver(graph, incumbent.conditions, request.seconds, request.planning_budget())
        ) is not None:
            return solver.solve(request)
        self._by_structure()
        self._prove(min(_FIRST_PROOF, _FIRST_PROOF_SHARE * self._budget.seconds_left))
        if not incumbent.proved and (exact := self._by_junction_tree()) is not None:
            return exact
        if incumbent.proved:
            return None
        if request.insists:
            self._meet_constraints(1.0)
            self._prove(self._budget.seconds_left)
            return None if incumbent.proved else divide(graph, incumbent.conditions, request, WideSolver).solve(request)
        if incumbent.states is not None and request.budget.seconds_left < _SEARCH_MARGIN * least_seconds(graph):
            return None
        return run_search(self._wide, "search", request, self._search, incumbent)

    def _by_structure(self) -> None:
        graph, budget, request = self._wide.graph, self._budget, self._request
        # A cut is sure to end in a proof, so it has the time of any exact method.
        for cut in (minimum_cut, layered_cut):
            self._run(cut, _CUT, request.budget.patient(request.seconds))
        self._run(self._match, 1.0, request.budget.patient(request.patience))
        if graph.hard:
            if random_like(graph):
                patient = request.budget.patient(max(decimation_seconds(graph), budget.seconds_left))
                self._run(lambda *work: decimate(*work, self._rng), _DECIMATION, patient)
            self._run(information_set, _FIRST_SAT, budget)
            self._meet_constraints(_FIRST_SAT)
        self._run(linear_programming, _LINEAR, budget)
        self._run(relaxed, _RELAXATION, budget)

    def _match(self, incumbent: Incumbent, budget: Budget) -> Iterator[None]:
        """A matching cannot be stopped, so it must see all the time that there is."""
        end = (1 - _MATCHING) * budget.seconds_left
        for _ in ground_state(incumbent, budget, self._rng):
            yield
            if budget.seconds_left < end:
                return

    def _meet_constraints(self, share: float) -> None:
        if self._wide.graph.hard:
            self._run(complete_search, share, self._budget)

    def _run(self, engine: Engine, share: float, budget: Budget) -> None:
        if not (self._incumbent.proved or budget.out_of_time):
            with budget.within(share * budget.seconds_left, budget.report) as stage, suppress(OutOfTime, TooLargeError):
                self._pull(engine(self._incumbent, stage) or iter(()), lambda: not stage.out_of_time)

    def _prove(self, seconds: float) -> None:
        """Give the prover a turn, unless setting it up would take most of that."""
        end, prover = self._budget.now() + min(seconds, self._budget.seconds_left), self._prover
        if not self._incumbent.proved and 2 * Prover.cost(self._wide.graph).seconds < end - self._budget.now():
            with suppress(OutOfTime, TooLargeError):
                self._pull(self._proof, lambda: prover.promising and self._budget.now() < end)

    def _pull(self, steps: Iterator[None], going: Callable[[], bool]) -> None:
        incumbent, budget = self._incumbent, self._budget
        for _ in steps:
            total = budget.time_limit or 0.0
            stage = f"{incumbent.log_weight:.9g} ≤ log weight ≤ {incumbent.upper:.9g}"
            budget.report(stage, int(1000 * min(total - budget.seconds_left, total)), int(1000 * total))
            if incumbent.proved or not going():
                return

    def _by_junction_tree(self) -> Outcome | None:
        wide, request = self._wide, self._request
        if self._planned or request.budget.out_of_time:
            return None
        allowed = request.seconds * (
            1.0 if self._budget.counted else self._budget.seconds_left / (self._budget.time_limit or 1)
        )
        solver = divide(wide.graph, wide.conditions, replace(request, method=None, allowed=allowed), WideSolver)
        if (refused := solver.exact_cost) is not None:
            order = solver.best_order if isinstance(solver, WideSolver) else None
            self._wide = replace(wide, refused=refused, best_order=order)
            return None
        self._prove(_BEFORE_A_TREE * solver.cost(request.budget).seconds - _FIRST_PROOF)
        return None if self._incumbent.proved else solver.solve(request)

    def _search(self, search: Search, rng: np.random.Generator) -> Outcome | None:
        """A short search gives the complete methods a state to beat, and a long one has what time they leave."""
        wide, incumbent = self._wide, self._incumbent
        if self._prover.promising or search.log_weight == -math.inf:
            search.improve(_FIRST_SEARCH)
            search.make_possible(_FIRST_SEARCH)
            incumbent.offer(search.best, "search")
            self._meet_constraints(_LATER_SAT)
            if self._prover.promising and not search.proved:
                self._prove(_PROOF * self._budget.seconds_left * (_SHARE_FOR_SPINS if search.spins else 1.0))
            if incumbent.proved:
                return Outcome.of(incumbent)
            search.adopt(incumbent)
        everyone = np.ones(wide.graph.size, dtype=np.bool_)
        orders = Orders(wide.graph, wide.conditions, self._request.budget, wide.best_order, wide.refused, everyone)
        return improve_search(search, orders, self._request, rng)
