"""Answers as text: tables for people, and JSON, CSV and UAI for programs."""

import json
import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from cavity._core.arrays import Indices
from cavity.cli.options import Format, Task
from cavity.cli.text import as_csv, as_json, as_table
from cavity.inference.answer import Answer
from cavity.io.formats.uai.models import join
from cavity.io.formats.uai.results import format_result
from cavity.models.bayesian import conditional_tables
from cavity.models.model import Model
from cavity.models.spin_models import cut_weight
from cavity.plan import Plan
from cavity.results.best_state import BestState
from cavity.results.partition_function import PartitionFunction
from cavity.results.posterior import Posterior
from cavity.results.printing import marginal_cells
from cavity.structure.components import label_components
from cavity.structure.graph import graph_of


def verdict(answer: Answer) -> str:
    if answer.guarantee == "exact":
        return "Exact."
    if not answer.converged and not len(answer.residuals):
        words = f"NOT CONVERGED: {answer.method} stopped early. These numbers may be far off."
    elif not answer.converged:
        engine = "belief propagation" if "bp" in answer.method else "the join graph"
        words = (
            f"NOT CONVERGED: {engine} stopped after {answer.sweeps} sweeps with messages still "
            f"changing by {answer.residuals[-1]:.2g}. These numbers may be far off."
        )
    elif answer.method.endswith("bp"):
        words = f"An estimate, not exact: belief propagation with loops, converged in {answer.sweeps} sweeps."
    elif isinstance(answer, BestState):
        words = "The best state that a search found; a better one may exist."
        words += " Its log weight is only an estimate." * (answer.guarantee == "estimate")
    else:
        words = f"An estimate, not exact: {answer.method.replace(' and ', ', ')}."
    if isinstance(answer, PartitionFunction):
        words = "NOT RELIABLE. " * (answer.converged and not answer.reliable) + words + _errors(answer)
    if isinstance(answer, BestState) and answer.upper_bound < math.inf:
        words += f" No log weight is above {answer.upper_bound:.10g}."
    elif answer.bounds[0] == answer.bounds[1] and answer.exact_marginals is not None:
        words += f" ln Z is exact, and so are the marginals of {np.count_nonzero(answer.exact_marginals)} variables."
    elif answer.bounds[1] < math.inf:
        words += f" ln Z is certainly between {answer.bounds[0]:.10g} and {answer.bounds[1]:.10g}."
    if (sampling := answer.sampling) and sampling.enough:
        words += f" {sampling.effective:.0f} effective samples give {sampling.log_z:.10g} ± {sampling.log_z_error:.2g}."
    elif sampling and not sampling.positive:
        words += f" Among {sampling.drawn} samples none of positive weight was found."
    words += f" {answer.advice}." * bool(answer.advice and not is_reliable(answer))
    return words + (f" An exact answer needs {answer.exact_cost}." if answer.exact_cost else "")


def is_reliable(answer: Answer) -> bool:
    return answer.reliable if isinstance(answer, PartitionFunction) else answer.converged


def _errors(answer: PartitionFunction) -> str:
    log_z, marginal = (
        f"{error:.2g}" if error < math.inf else "unknown" for error in (answer.log_z_error, answer.marginal_error)
    )
    return f" Estimated errors: {log_z} in ln Z, {marginal} in a marginal."


def posterior(post: Posterior, form: Format, task: Task = Task.MAR, thermodynamics: bool = False) -> Iterator[str]:
    if form is Format.UAI:
        yield from format_result(post, task.value)
        return
    model = post.model

    def entries(variable: Any) -> Iterator[tuple[Any, float]]:
        return zip(model.states(variable), post.marginal(variable).tolist(), strict=True)

    if form is Format.CSV:
        rows = ((v, *entry) for v in post.targets for entry in entries(v))
        yield from as_csv(["variable", "state", "probability"], rows)
        return
    totals = {name: getattr(post, name) for name in ("log_z", *("energy", "entropy", "free_energy") * thermodynamics)}
    if form is Format.JSON:
        yield (
            as_json(totals | {"log_z_bounds": list(post.log_z_bounds)} | _trust(post)).removesuffix("}\n")
            + ', "marginals": {'
        )
        for i, variable in enumerate(post.targets):
            yield f"{', ' * bool(i)}{json.dumps(str(variable))}: {{"
            yield from (
                f"{', ' * bool(n)}{json.dumps(str(state))}: {p!r}" for n, (state, p) in enumerate(entries(variable))
            )
            yield "}"
        yield "}}\n"
        return

    yield from _warning_on_top(post)
    yield from as_table(lambda: marginal_cells((variable, entries(variable)) for variable in post.targets))
    yield "\n"
    labels = ("ln Z", "energy", "entropy", "free energy")
    yield from as_table(
        lambda: ((label, f"{value:.10g}") for label, value in zip(labels, totals.values(), strict=False))
    )
    yield verdict(post) + "\n"


def projected_count(count: PartitionFunction, form: Format) -> Iterator[str]:
    if form is Format.UAI:
        yield from format_result(count)
    elif form is Format.JSON:
        yield as_json({"log_z": count.log_z, "log_z_bounds": list(count.log_z_bounds)} | _trust(count))
    elif form is Format.CSV:
        yield from as_csv(["log_z"], [[count.log_z]])
    else:
        in_range = abs(count.log_z) < 700 or count.log_z == -math.inf
        plain = [("projected count", f"{math.exp(count.log_z):.10g}")] if in_range else []
        yield from as_table(lambda: [*plain, ("ln Z", f"{count.log_z:.10g}")])
        yield verdict(count) + "\n"


def best_states(ranked: list[BestState], form: Format, *, as_list: bool, with_cut: bool) -> Iterator[str]:
    """With `as_list`, several states are shown side by side, or as a JSON list."""
    best, cuts = ranked[0], [{"cut": cut_weight(s.model, s.states)} if with_cut else {} for s in ranked]
    if form is Format.UAI:
        yield from (piece for state in ranked for piece in format_result(state))
        return
    if form is Format.JSON:
        each = [
            {name: getattr(state, name) for name in ("log_weight", "energy", "violations", "assignment")} | cut
            for state, cut in zip(ranked, cuts, strict=True)
        ]
        yield as_json(_trust(best) | {"upper_bound": best.upper_bound} | ({"states": each} if as_list else each[0]))
        return
    header = ["variable", *((f"state {n + 1}" for n in range(len(ranked))) if as_list else ["state"])]
    rows = [[variable, *(state.assignment[variable] for state in ranked)] for variable in best.assignment]
    if form is Format.CSV:
        yield from as_csv(header, rows)
        return
    yield from _warning_on_top(best)
    yield from as_table(lambda: [header, *rows])
    yield f"\nlog weight  {'  '.join(f'{state.log_weight:.10g}' for state in ranked)}\n"
    if best.energy is not None:
        yield f"energy      {'  '.join(f'{state.energy:.10g}' for state in ranked)}\n"
    if with_cut:
        yield f"cut         {'  '.join(format(cut['cut'], '.15g') for cut in cuts)}\n"
    yield verdict(best) + "\n"


def samples(model: Model, drawn: Indices, form: Format, columns: Sequence[int] | None) -> Iterator[str]:
    chosen = range(len(model.variables)) if columns is None else columns
    variables, drawn = [model.variables[i] for i in chosen], drawn if columns is None else drawn[:, columns]
    if form is Format.UAI:
        yield from (join([len(row), *row.tolist()]) + "\n" for row in drawn)
        return
    states = [model.states_at(i) for i in chosen]

    def rows() -> Iterator[list[Any]]:
        return ([names[state] for names, state in zip(states, row.tolist(), strict=True)] for row in drawn)

    if form is Format.CSV:
        yield from as_csv(variables, rows())
    elif form is Format.JSON:
        yield as_json(
            {"guarantee": "exact"} | sample_labels(drawn) | {"variables": list(variables), "samples": list(rows())}
        )
    else:
        header = ["variable", *variables]
        yield from as_table(lambda: chain([header], ([f"sample {n + 1}", *row] for n, row in enumerate(rows()))))


def sample_labels(drawn: Indices) -> dict[str, Any]:
    names = ("guarantee", "mixed", "r_hat", "effective_size")
    return {name: getattr(drawn, name) for name in names} if hasattr(drawn, "r_hat") else {}


def facts(plan: Plan, form: Format, projection: Sequence[Any] | None = None) -> Iterator[str]:
    if form is Format.UAI:
        raise ValueError("info has no uai format; use table, json or csv")
    model, graph = plan.model, graph_of(plan.model)
    blocks, components = [block for block in model.factors if len(block)], len(np.unique(label_components(graph)))
    found: dict[str, Any] = {
        "variables": graph.size,
        **({} if projection is None else {"projected_on": len(projection)}),
        "observed": len(plan.evidence),
        "most_states": int(graph.cardinalities.max(initial=0)),
        "factors": sum(map(len, blocks)),
        "largest_arity": max((block.arity for block in blocks), default=0),
        "largest_degree": int(graph.degrees.max(initial=0)),
        "has_zeros": any(block.log_potentials.min() == -np.inf for block in blocks),
        "bayesian_network": conditional_tables(model) is not None,
        "components": components,
        "independent_loops": sum(len(group) * (group.arity - 1) for group in graph.groups) - graph.size + components,
        "exact": plan.exact,
    }
    if form is Format.TABLE:
        found["exact answer"] = plan.cost
        words = {True: "yes", False: "no"}
        yield from as_table(
            lambda: ((k.replace("_", " "), words[v] if isinstance(v, bool) else v) for k, v in found.items())
        )
        return
    found |= {"width": plan.width, "memory": plan.memory, "seconds": plan.seconds}
    yield from [as_json(found)] if form is Format.JSON else as_csv(["property", "value"], found.items())


def _trust(answer: Answer) -> dict[str, Any]:
    fields = {name: getattr(answer, name) for name in ("guarantee", "converged", "method", "sweeps")}
    if isinstance(answer, PartitionFunction):
        fields |= {name: getattr(answer, name) for name in ("log_z_error", "marginal_error", "reliable")}
    if sampling := answer.sampling:
        fields["sampling"] = {name: value for name, value in sampling._asdict().items() if "marginal" not in name}
    return fields | ({"exact_cost": vars(answer.exact_cost)} if answer.exact_cost else {})


def _warning_on_top(answer: Answer) -> Iterator[str]:
    if not is_reliable(answer):
        yield verdict(answer) + "\n\n"
