"""The methods for one component's best state, in the order in which they are likely to end the work."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from cavity._core.budget import Budget
from cavity._core.errors import OutOfTime, TooLargeError
from cavity.inference import cost_model
from cavity.inference.auto.division import divide, thorough
from cavity.inference.auto.relaxed import relaxed
from cavity.inference.auto.searched import improve_search
from cavity.inference.auto.wide import WideSolver
from cavity.inference.constraints.encoding import weighted_variables
from cavity.inference.constraints.search import complete_search
from cavity.inference.cuts.layers import layered_cut
from cavity.inference.cuts.submodular import minimum_cut
from cavity.inference.incumbent import Incumbent
from cavity.inference.methods.orders import Orders
from cavity.inference.methods.parity import by_parity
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

# With no time limit, the methods have this share of the usual patience, and the search at least so many seconds.
_PATIENCE, _LEAST_SEARCH = 0.5, 0.2
# Each is a share of the time that is left when its turn comes.
_CUT, _MATCHING, _DECIMATION, _INFORMATION_SET, _LINEAR, _RELAXATION = 0.7, 0.5, 0.9, 0.1, 0.5, 0.9
_LINEAR_ON_PAIRS = 0.1
# The first turns of the SAT solver and of the prover, in seconds, and the largest share of the time for either.
_FIRST_SAT, _FIRST_PROOF, _FIRST_SHARE = 0.03, 0.12, 0.03
# Their later turns double in length, up to these shares in all. Between frustrated spins a proof is rare.
_SAT, _PROOF, _PROOF_OF_SPINS = 0.8, 0.7, 0.1
# A turn closes about as much of the gap as the last. The prover stops if that is so many times too little, twice over.
_TOO_SLOW = 3
# Before a junction tree, the prover gets this share of the tree's time.
_BEFORE_A_TREE = 0.1
# The local search has this share before the prover's later turns.
_FIRST_SEARCH = 0.05
# No turn beside the SAT solver takes more of the search's time than this.
_LONGEST_REPAIR = 0.2
# In fewer seconds than this, looking for a drawing in the plane would take too much from the search.
_LEAST_FOR_MATCHING = 0.2
# No longer search for an order makes a junction tree so many times quicker.
_OUT_OF_REACH = 3e3


class Portfolio:
    def __init__(self, wide: WideSolver, request: Request) -> None:
        self._wide, self._request, self._rng = wide, request, request.generator()
        self._incumbent = Incumbent(wide.graph, wide.conditions)
        self._budget = request.budget.patient(_PATIENCE * request.patience)
        self._prover = Prover(self._incumbent, self._budget)
        self._proof, self._sat = self._prover.steps(), complete_search(self._incumbent, self._budget)
        self._weighted = not wide.graph.hard or bool(weighted_variables(wide.graph, wide.conditions).any())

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
        if (exact := by_parity(graph, incumbent.conditions, request)) is not None:
            return exact
        self._by_structure()
        self._prove(self._first_turn(min(_FIRST_PROOF, _BEFORE_A_TREE * self._wide.refused.seconds)))
        if not incumbent.proved and (exact := self._by_junction_tree()) is not None:
            return exact
        if request.insists:
            self._satisfy(self._budget.seconds_left)
            self._prove_in_turns(1.0)
        if incumbent.proved:
            return None
        if request.insists:
            return divide(graph, incumbent.conditions, request, WideSolver).solve(request)
        # The search's first state takes a while, but is worth a late answer if there is no valid one yet.
        least = least_seconds(graph) * (incumbent.log_weight > -math.inf or not self._weighted)
        if incumbent.states is not None and least and self._budget.seconds_left < least:
            return None
        return run_search(self._wide, "search", request, self._search, incumbent)

    def _by_structure(self) -> None:
        graph, budget, request = self._wide.graph, self._budget, self._request
        # A cut is sure to end in a proof, so it has the time of any exact method.
        for cut in (minimum_cut, layered_cut):
            self._run(cut, _CUT, request.budget.patient(request.seconds))
        if request.budget.seconds_left > _LEAST_FOR_MATCHING:
            self._run(self._match, 1.0, request.budget.patient(request.patience))
        if graph.hard and random_like(graph):
            patient = request.budget.patient(max(decimation_seconds(graph), budget.seconds_left))
            self._run(partial(decimate, rng=self._rng), _DECIMATION, patient)
        # Loading a large formula cannot be cut short, so it waits until local search has failed.
        if cost_model.SAT_LOADING_EDGE * int(graph.degrees.sum()) < 2 * (turn := self._first_turn(_FIRST_SAT)):
            self._satisfy(turn)
        if self._weighted:
            # Local moves do well on pairs, but can hardly keep a count.
            pairs = all(group.arity == 2 for group in graph.groups)
            self._run(linear_programming, _LINEAR_ON_PAIRS if pairs else _LINEAR, budget)
            self._run(relaxed, _RELAXATION, budget)

    def _match(self, incumbent: Incumbent, budget: Budget) -> Iterator[None]:
        """A matching cannot be stopped, so it must see all the time that there is."""
        end = (1 - _MATCHING) * budget.seconds_left
        for _ in ground_state(incumbent, budget, self._rng):
            yield
            if budget.seconds_left < end:
                return

    def _by_junction_tree(self) -> Outcome | None:
        wide, request = self._wide, self._request
        if wide.planned or request.budget.out_of_time or wide.refused.seconds > _OUT_OF_REACH * request.seconds:
            return None
        solver = divide(wide.graph, wide.conditions, thorough(request), WideSolver)
        if (refused := solver.exact_cost) is not None:
            order = solver.best_order if isinstance(solver, WideSolver) else None
            self._wide = replace(wide, refused=refused, best_order=order)
            return None
        seconds = _BEFORE_A_TREE * solver.cost(request.budget).seconds
        self._satisfy(seconds)
        self._prove(seconds - _FIRST_PROOF)
        return None if self._incumbent.proved else solver.solve(request)

    def _search(self, search: Search, rng: np.random.Generator) -> Outcome | None:
        """Short searches take turns with the complete methods, and a long one has what time they leave."""
        wide, incumbent, budget = self._wide, self._incumbent, self._budget
        budget.spend(2 * least_seconds(wide.graph))
        self._share_patience(search)
        if wide.graph.hard and search.run is not None and not search.proved:
            self._run(partial(information_set, log_beliefs=search.run.beliefs.log_marginals), _INFORMATION_SET, budget)
            search.adopt(incumbent)
            self._meet_constraints(search)
        share = _PROOF_OF_SPINS if search.spins else _PROOF
        if (
            not search.proved
            and self._may_prove(share * budget.seconds_left)
            and share * budget.seconds_left > _FIRST_PROOF
        ):
            search.improve(_FIRST_SEARCH)
            incumbent.offer(search.best, "search")
            if not search.proved:
                self._prove_in_turns(share)
        if incumbent.proved:
            return Outcome.of(incumbent)
        search.adopt(incumbent)
        self._share_patience(search)
        everyone = np.ones(wide.graph.size, dtype=np.bool_)
        orders = Orders(wide.graph, wide.conditions, self._request.budget, wide.best_order, wide.refused, everyone)
        return improve_search(search, orders, self._request, rng)

    def _share_patience(self, search: Search) -> None:
        """With no time limit, the search has no more than the other methods have left."""
        if self._budget.counted:
            search.count(max(search.seconds_left - max(self._budget.seconds_left, _LEAST_SEARCH), 0.0))

    def _meet_constraints(self, search: Search) -> None:
        """Local moves suit random constraints, and the SAT solver those with structure."""
        turn, end = self._first_turn(_FIRST_SAT), (1 - _SAT) * self._budget.seconds_left
        while search.log_weight == -math.inf and turn > 0 and (left := self._budget.seconds_left - end) > turn / 2:
            turn = min(2 * turn, left / 2 if not self._budget.counted else left)
            search.make_possible(_share_of(search, turn / 2))
            if search.log_weight == -math.inf:
                search.improve(_share_of(search, turn / 2))
            self._incumbent.offer(search.best, "search")
            if not self._satisfy(turn):
                break
            search.adopt(self._incumbent)
        search.adopt(self._incumbent)

    def _prove_in_turns(self, share: float) -> None:
        incumbent, end = self._incumbent, (1 - share) * self._budget.seconds_left
        turn, strikes = _FIRST_PROOF, 0
        while strikes < 2 and (left := self._budget.seconds_left - end) > turn / 2:
            gap = incumbent.upper - incumbent.log_weight
            if not self._prove(min(turn, left)):
                return
            rest = incumbent.upper - incumbent.log_weight
            slow = rest > _TOO_SLOW * math.log2(2 + left / turn) * (gap - rest)
            turn, strikes = 2 * turn, strikes + 1 if slow else 0

    def _first_turn(self, seconds: float) -> float:
        return min(seconds, _FIRST_SHARE * self._budget.seconds_left)

    def _satisfy(self, seconds: float) -> bool:
        end = self._budget.now() + min(seconds, self._budget.seconds_left)
        return self._wide.graph.hard and self._pull(self._sat, lambda: self._budget.now() < end)

    def _may_prove(self, seconds: float) -> bool:
        """Setting the prover up must not take most of its turn."""
        return self._weighted and self._prover.promising and 2 * Prover.cost(self._wide.graph).seconds < seconds

    def _prove(self, seconds: float) -> bool:
        end = self._budget.now() + (seconds := min(seconds, self._budget.seconds_left))
        if not self._may_prove(max(seconds, self._budget.seconds_left / 20)):
            return False
        return self._pull(self._proof, lambda: self._prover.promising and self._budget.now() < end)

    def _run(self, engine: Engine, share: float, budget: Budget) -> None:
        def steps() -> Iterator[None]:
            yield from engine(self._incumbent, stage) or ()

        with budget.within(share * budget.seconds_left, budget.report) as stage:
            self._pull(steps(), lambda: not stage.out_of_time)

    def _pull(self, steps: Iterator[None], going: Callable[[], bool]) -> bool:
        """Return whether there is more to be had from these steps."""
        incumbent, budget, total = self._incumbent, self._budget, self._budget.time_limit or 0.0
        with suppress(OutOfTime, TooLargeError, StopIteration):
            while not incumbent.proved:
                if not going():
                    return True
                next(steps)
                stage = f"{incumbent.log_weight:.9g} ≤ log weight ≤ {incumbent.upper:.9g}"
                budget.report(stage, int(1000 * min(total - budget.seconds_left, total)), int(1000 * total))
        return False


def _share_of(search: Search, seconds: float) -> float:
    """Under a time limit, the search's time can run out between any two steps."""
    return min(seconds / left, _LONGEST_REPAIR) if (left := search.seconds_left) else 0.0
