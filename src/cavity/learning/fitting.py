"""The public question: which weights explain some data best?"""

from collections.abc import Iterable
from typing import Any

from numpy.typing import ArrayLike

from cavity._core.arrays import LARGEST_LOG, Seed, non_negative, whole_number
from cavity._core.budget import Budget, Progress
from cavity._core.labelled import listed
from cavity.io.adapters.foreign import as_model
from cavity.learning.cases import read_cases
from cavity.learning.chains import ChainLearner
from cavity.learning.em import Settings
from cavity.learning.networks import NetworkLearner, is_network
from cavity.learning.result import Fit
from cavity.learning.search import Learner, search
from cavity.models.model import refuse_projection
from cavity.parallel.run import ExecutorLike
from cavity.parallel.seeds import run_seed
from cavity.parallel.spread import spread_over
from cavity.sequences.hidden_markov import HiddenMarkov

_ITERATIONS = 1000
_GAIN_TOL, _SLOPE_TOL = 1e-9, 1e-6


def fit(
    model: Any,
    rows: Any,
    *,
    lengths: ArrayLike | None = None,
    weights: ArrayLike | str | None = None,
    fixed: Iterable[Any] = (),
    pseudocounts: float = 0.0,
    l2: float = 0.0,
    l1: float = 0.0,
    method: Any = None,
    restarts: int | None = None,
    max_iterations: int | None = None,
    tol: float | None = None,
    time_limit: float | None = None,
    memory: float | str | None = None,
    threads: int | None = None,
    executor: ExecutorLike = None,
    rng: Seed = None,
    progress: Progress | None = None,
) -> Fit:
    """Find the weights under which some data is most likely. Factors that share their weights go on sharing them.

    A Bayesian network is fitted by counting, or by EM if the data has gaps, and a `HiddenMarkov` by Baum-Welch. Any
    other model is a Markov network, and is fitted by its gradients.

    Parameters
    ----------
    model : Model or HiddenMarkov
        Or any model that `as_model` takes. Its weights are the first start.
    rows : list of dict, pandas.DataFrame or ndarray
        The data. None, NaN and "" are gaps, a set means "one of these", and a variable with no column is hidden. An
        array holds (rows, n) state indices, with -1 for a gap. For a `HiddenMarkov`, the symbols, as for its `infer`.
    lengths : array_like, optional
        For a `HiddenMarkov`, the number of steps of each sequence, where they stand end to end.
    weights : array_like or str, optional
        How much each row or sequence counts for, or the DataFrame's column that says so. The default is 1.
    fixed : list, optional
        What to leave as it is: a network's nodes, any of "start", "transitions" and "emissions", or for a Markov
        network indices into `model.factors`.
    pseudocounts : float, default 0
        Added to the count of every entry of a conditional table.
    l2, l1 : float, default 0
        For a Markov network, take l2 / 2 × Σ θ² + l1 × Σ |θ| off the summed log-likelihood. θ are the log weights.
    method : {"exact", "pseudolikelihood", "bp"}, Exact or BP, optional
        For a Markov network. By default, the first of these that is affordable and that the data allows.
    restarts : int, optional
        The number of starts. All but the first are random, and only the most promising are run to the end. By default
        1, or from 4 to 48 with hidden variables.
    max_iterations : int, optional
        For each start. If it is given, an iteration of EM is one plain step. By default there are up to 1000, and
        each extrapolates a few steps.
    tol : float, optional
        EM stops once an iteration gains less than this for each row or symbol (1e-9), and with 0 it takes exactly
        `max_iterations` plain steps. A Markov network stops once its gradient for each row is this small (1e-6).
    time_limit : float, optional
        Seconds, compiling aside. After that no iteration begins, and you get the best fit so far.
    memory : float or str, optional
        Bytes, or a size such as "8GB".
    threads : int, optional
        By default, all usable cores. Without a time limit, the answer does not depend on it.
    executor : Executor, Client or str, optional
        Where the starts run, or with one start the rows: any executor, a Dask client or a scheduler's address.
    rng : int or numpy.random.Generator, optional
        The seed, or the source of random numbers.
    progress : callable, optional
        Called as `progress(stage, done, total)`.

    Returns
    -------
    Fit
        The fitted model, its log-likelihood, and how it was reached.

    Raises
    ------
    ContradictionError
        If a row has probability zero whatever the free weights are.
    Interrupted
        On Ctrl-C. Its `answer` is the best fit so far.

    Examples
    --------
    >>> import cavity as cv
    >>> states = {"rain": ["no", "yes"], "grass": ["dry", "wet"]}
    >>> net = cv.network(states, [cv.Conditional("rain", []), cv.Conditional("grass", ["rain"])])
    >>> days = [{"rain": "no", "grass": "dry"}, {"rain": "no", "grass": "wet"}, {"rain": "yes", "grass": "wet"}]
    >>> cv.fit(net, days, weights=[6, 2, 2]).model.factors[1].values[0]
    array([[0.75, 0.25],
           [0.  , 1.  ]])
    """
    pseudocounts, l2, l1 = _strength(pseudocounts, "pseudocounts"), _strength(l2, "l2"), _strength(l1, "l1")
    tol = None if tol is None else non_negative(tol, "tol")
    starts = None if restarts is None else whole_number(restarts, "restarts", least=1)
    iterations = _ITERATIONS if max_iterations is None else whole_number(max_iterations, "max_iterations")
    settings = Settings(pseudocounts, _GAIN_TOL if tol is None else tol, leaps=max_iterations is None and tol != 0)
    held = (
        [fixed] if isinstance(fixed, str) else [*fixed] if isinstance(fixed, set) else listed(fixed, "fixed", "a list")
    )
    seed, by_gradients = run_seed(rng), {"l2": l2, "l1": l1, "method": method is not None}
    with Budget(
        threads=threads, time_limit=time_limit, memory=memory, progress=progress, spread=spread_over(executor)
    ) as budget:
        learner: Learner
        if isinstance(model, HiddenMarkov):
            _refuse(by_gradients, "a HiddenMarkov, which is fitted by Baum-Welch; pseudocounts smooth its tables")
            learner = ChainLearner(model, rows, lengths, weights, held, settings, budget)
        else:
            _refuse({"lengths": lengths is not None}, "this model, which is no HiddenMarkov")
            refuse_projection(model := as_model(model))
            cases = read_cases(model, rows, weights, budget)
            if is_network(model):
                _refuse(by_gradients, "a Bayesian network, which is fitted by EM; pseudocounts smooth its tables")
                learner = NetworkLearner(model, cases, held, settings, budget)
            else:
                # SciPy's optimisers take a while to load.
                from cavity.learning.ascent import Penalties
                from cavity.learning.markov import MarkovLearner

                _refuse({"pseudocounts": pseudocounts}, "this model, which is no Bayesian network; use l2")
                slope = _SLOPE_TOL if tol is None else tol
                learner = MarkovLearner(model, cases, held, method, Penalties(l2, l1), slope, budget)
        return search(learner, starts or learner.default_starts, iterations, seed, budget)


def _strength(value: object, name: str) -> float:
    if (number := non_negative(value, name)) > LARGEST_LOG:
        raise ValueError(f"{name} must be at most {LARGEST_LOG:g}, not {number:g}")
    return number


def _refuse(options: dict[str, Any], what: str) -> None:
    for name, given in options.items():
        if given:
            raise ValueError(f"{name} does not apply to {what}")
