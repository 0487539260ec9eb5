"""Belief propagation on discrete factor graphs.

>>> import cavity as cv
>>> chain = cv.ising(cv.graphs.chain(101), 1.0, fields=0.1)
>>> up, down = cv.infer(chain).marginal(50)
>>> print(f"{up - down:.6f}")
0.594915
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from cavity import codes, examples, graphs, kernels
    from cavity._core.errors import CavityError, ContradictionError, FormatError, Interrupted, TaskError, TooLargeError
    from cavity.best_states import most_probable, top_states
    from cavity.factors.block import Block
    from cavity.factors.clause import Clause
    from cavity.factors.count import Count
    from cavity.factors.distance import Distance
    from cavity.factors.ising import Ising
    from cavity.factors.noisy_or import NoisyOr
    from cavity.factors.parity import Parity
    from cavity.factors.potts import Potts
    from cavity.factors.table import Table
    from cavity.inference.auto.exact import Exact
    from cavity.inference.methods.boundary_mps import BoundaryMPS
    from cavity.inference.methods.bp import BP
    from cavity.inference.methods.join_graph import JoinGraph
    from cavity.inference.methods.mini_buckets import MiniBuckets
    from cavity.inference.methods.survey_propagation import SurveyPropagation
    from cavity.inference.methods.tree_reweighted import TreeReweighted
    from cavity.inference.methods.trws import TRWS
    from cavity.io.adapters.foreign import as_model
    from cavity.io.formats.rows import read_rows
    from cavity.io.formats.uai.evidence import read_evidence, write_evidence
    from cavity.io.formats.uai.query import read_query
    from cavity.io.formats.uai.results import read_result, write_result
    from cavity.io.model_files import read, write
    from cavity.iteration import iterate
    from cavity.learning.fitting import fit
    from cavity.learning.result import Fit
    from cavity.models.model import Model
    from cavity.models.network import Conditional, network
    from cavity.models.spin_models import cut_weight, ising, potts
    from cavity.physics.curve import Curve
    from cavity.physics.disorder import DisorderAverage, disorder_average
    from cavity.physics.population import Population, population_dynamics
    from cavity.physics.sweep import sweep
    from cavity.plan import Plan, prepare
    from cavity.plot.draw import draw
    from cavity.questions import infer, partition_function
    from cavity.results.best_state import BestState
    from cavity.results.partition_function import PartitionFunction
    from cavity.results.posterior import Posterior
    from cavity.results.rows import RowPosteriors, RowStates
    from cavity.sensitivities import sensitivity
    from cavity.sequences.answers import BestPaths, FilteredSequences, SequencePosteriors
    from cavity.sequences.hidden_markov import HiddenMarkov
    from cavity.sequences.online import OnlineFilter
    from cavity.sequences.unrolling import unroll

# Names load on first use, so that `cavity --help` pays for neither NumPy nor Numba.
_HOMES = {
    "_core.errors": ("CavityError", "ContradictionError", "FormatError", "Interrupted", "TaskError", "TooLargeError"),
    "inference.methods.boundary_mps": ("BoundaryMPS",),
    "inference.methods.bp": ("BP",),
    "inference.methods.join_graph": ("JoinGraph",),
    "inference.methods.mini_buckets": ("MiniBuckets",),
    "inference.methods.survey_propagation": ("SurveyPropagation",),
    "inference.methods.tree_reweighted": ("TreeReweighted",),
    "inference.methods.trws": ("TRWS",),
    "inference.auto.exact": ("Exact",),
    "factors.block": ("Block",),
    "factors.clause": ("Clause",),
    "factors.count": ("Count",),
    "factors.distance": ("Distance",),
    "factors.ising": ("Ising",),
    "factors.noisy_or": ("NoisyOr",),
    "factors.parity": ("Parity",),
    "factors.potts": ("Potts",),
    "factors.table": ("Table",),
    "io.adapters.foreign": ("as_model",),
    "io.model_files": ("read", "write"),
    "io.formats.rows": ("read_rows",),
    "io.formats.uai.query": ("read_query",),
    "io.formats.uai.evidence": ("read_evidence", "write_evidence"),
    "io.formats.uai.results": ("read_result", "write_result"),
    "iteration": ("iterate",),
    "learning.fitting": ("fit",),
    "learning.result": ("Fit",),
    "models.model": ("Model",),
    "models.network": ("Conditional", "network"),
    "sensitivities": ("sensitivity",),
    "physics.curve": ("Curve",),
    "physics.disorder": ("DisorderAverage", "disorder_average"),
    "physics.population": ("Population", "population_dynamics"),
    "physics.sweep": ("sweep",),
    "plot.draw": ("draw",),
    "questions": ("infer", "partition_function"),
    "best_states": ("most_probable", "top_states"),
    "plan": ("Plan", "prepare"),
    "results.best_state": ("BestState",),
    "results.partition_function": ("PartitionFunction",),
    "results.posterior": ("Posterior",),
    "results.rows": ("RowPosteriors", "RowStates"),
    "sequences.answers": ("BestPaths", "FilteredSequences", "SequencePosteriors"),
    "sequences.hidden_markov": ("HiddenMarkov",),
    "sequences.online": ("OnlineFilter",),
    "sequences.unrolling": ("unroll",),
    "models.spin_models": ("cut_weight", "ising", "potts"),
}

__all__ = [
    "BP", "TRWS", "BestPaths", "BestState", "Block", "BoundaryMPS", "CavityError", "Clause", "Conditional",
    "ContradictionError", "Count", "Curve", "DisorderAverage", "Distance", "Exact", "FilteredSequences", "Fit",
    "FormatError", "HiddenMarkov", "Interrupted", "Ising", "JoinGraph", "MiniBuckets", "Model", "NoisyOr",
    "OnlineFilter", "Parity", "PartitionFunction", "Plan", "Population", "Posterior", "Potts", "RowPosteriors",
    "RowStates", "SequencePosteriors", "SurveyPropagation", "Table", "TaskError", "TooLargeError", "TreeReweighted",
    "as_model", "codes",
    "cut_weight", "disorder_average", "draw", "examples", "fit", "graphs", "infer", "ising", "iterate", "kernels",
    "most_probable", "network", "partition_function", "population_dynamics", "potts", "prepare", "read",
    "read_evidence", "read_query", "read_result", "read_rows", "sensitivity", "sweep", "top_states", "unroll", "write",
    "write_evidence", "write_result",
]  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'cavity' has no attribute {name!r}")
        home = next((home for home, names in _HOMES.items() if name in names), None)
        value = getattr(import_module(f"cavity.{home}"), name) if home else import_module(f"cavity.{name}")
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
