"""Users' labelled objects: every argument that takes an array honours their labels or refuses them."""

import io
from collections.abc import Callable
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cavity as cv
from cavity import codes

WET = cv.Model(
    {"rain": ["no", "yes"], "grass": ["dry", "wet"], "hose": ["off", "on"]},
    [cv.Table(["rain"], [0.5, 0.5]), cv.Table(["rain", "grass"], [[0.9, 0.1], [0.2, 0.8]])],
)
PATH, NAMED_PATH = [[0, 1], [1, 2], [2, 3]], nx.path_graph("abcd")
SPINS = cv.ising(PATH, [0.3, -0.7, 1.1], fields=[0.1, 0.2, 0.4, 0.8])


def weights(model):
    """The log weight of every state."""
    return model.log_weight(np.array(list(np.ndindex(*model.cardinalities))))


def of_block(block, variables=(2, 2, 2, 2)):
    return weights(cv.Model(variables, [block]))


class Both(cv.Block):
    def log_weights(self, states):
        return self.reward * states.all(axis=-1)


def marginals(**options):
    return cv.infer(WET, **options).marginals.flat


def ensemble(**options):
    return cv.population_dynamics(**{"degrees": 3, "size": 100, "sweeps": 4, "rng": 0} | options).energy


def points(positions):
    return np.concatenate([drawn.get_offsets() for drawn in cv.draw(SPINS, positions=positions).axes[0].collections])


H = [[1, 1, 0, 0], [0, 1, 1, 0], [0, 0, 1, 1]]
REPETITION = codes.Code(H, priors=0.1)


def error_rates(**channel):
    return codes.simulate(REPETITION, min_errors=10**6, max_frames=64, rng=0, **channel).fer


class Argument(NamedTuple):
    """`labels` are those that mean something along the first axis. `honoured` kinds must not be refused."""

    call: Callable[[Any], Any]
    value: list
    labels: list | None = None
    honoured: tuple = ()


BY_LABEL = ("dict", "series", "frame")
ARGUMENTS = {
    "Model variables": Argument(lambda x: cv.Model(x).cardinalities[[cv.Model(x).index(0)]], [2, 3, 4]),
    "Model states": Argument(lambda x: cv.Model({"a": x}).states("a"), [5, 6, 7]),
    "log_weight": Argument(SPINS.log_weight, [0, 1, 1, 1], honoured=BY_LABEL),
    "cut_weight": Argument(lambda x: cv.cut_weight(cv.ising(PATH, [1, 2, 4]), x), [0, 1, 1, 1], honoured=BY_LABEL),
    "Table scope": Argument(lambda x: of_block(cv.Table(x, [[1, 2], [3, 4]])), [0, 2]),
    "Table scopes": Argument(lambda x: of_block(cv.Table(x, np.arange(1, 13).reshape(3, 2, 2))), PATH),
    "Table values": Argument(lambda x: of_block(cv.Table([0], x), [3]), [1.0, 2.0, 3.0], honoured=BY_LABEL),
    "Table named values": Argument(
        lambda x: of_block(cv.Table(["a", "b"], x), {"a": ["no", "yes"], "b": 2}),
        [[1.0, 2.0], [3.0, 4.0]],
        ["no", "yes"],
        BY_LABEL,
    ),
    "Table log_values": Argument(lambda x: of_block(cv.Table([0], log_values=x), [3]), [1, 2, 3], honoured=BY_LABEL),
    "Table for each": Argument(
        lambda x: of_block(cv.Table([[3], [1], [0]], x)), [[1, 2], [3, 4], [5, 7]], [3, 1, 0], BY_LABEL
    ),
    "Ising scopes": Argument(lambda x: of_block(cv.Ising(x, [1, 2, 4])), PATH),
    "Ising couplings": Argument(lambda x: of_block(cv.Ising(PATH, x)), [1.0, 2.0, 4.0]),
    "Potts scopes": Argument(lambda x: of_block(cv.Potts(x, [1, 2, 4])), PATH),
    "Potts couplings": Argument(lambda x: of_block(cv.Potts(PATH, x)), [1.0, 2.0, 4.0]),
    "Parity scopes": Argument(lambda x: of_block(cv.Parity(x, parity=[0, 0, 1])), PATH),
    "Parity parity": Argument(lambda x: of_block(cv.Parity(PATH, parity=x)), [0, 0, 1]),
    "Clause scopes": Argument(lambda x: of_block(cv.Clause(x, negated=[0, 0, 1])), [0, 1, 2]),
    "Clause negated": Argument(lambda x: of_block(cv.Clause([0, 1, 2], negated=x)), [0, 0, 1]),
    "Count scopes": Argument(lambda x: of_block(cv.Count(x, [1, 2, 4, 8])), [0, 1, 3]),
    "Count values": Argument(lambda x: of_block(cv.Count([0, 1], x)), [1.0, 2.0, 4.0]),
    "Count log_values": Argument(lambda x: of_block(cv.Count([0, 1], log_values=x)), [1.0, 2.0, 4.0]),
    "NoisyOr scopes": Argument(lambda x: of_block(cv.NoisyOr(x, [0.2, 0.7], 0.1)), [0, 1, 3]),
    "NoisyOr strengths": Argument(lambda x: of_block(cv.NoisyOr(range(4), x, 0.1)), [0.1, 0.2, 0.4]),
    "NoisyOr leak": Argument(lambda x: of_block(cv.NoisyOr(PATH, 0.5, x)), [0.1, 0.2, 0.4]),
    "Distance scopes": Argument(lambda x: of_block(cv.Distance(x, [1, 2, 4])), PATH),
    "Distance weights": Argument(lambda x: of_block(cv.Distance(PATH, x)), [1.0, 2.0, 4.0]),
    "Block parameters": Argument(lambda x: of_block(Both(PATH, reward=x)), [1.0, 2.0, 4.0]),
    "ising edges": Argument(lambda x: weights(cv.ising(x, pd.Series([1.0, 2.0, 4.0]))), PATH, honoured=("frame",)),
    "ising couplings": Argument(
        lambda x: weights(cv.ising(NAMED_PATH, x)), [1.0, 2.0, 4.0], [("b", "a"), ("b", "c"), ("c", "d")], BY_LABEL
    ),
    "ising couplings by row": Argument(lambda x: weights(cv.ising(PATH, x)), [1.0, 2.0, 4.0]),
    "ising fields": Argument(lambda x: weights(cv.ising(NAMED_PATH, fields=x)), [1, 2, 3, 5], [*"abcd"], BY_LABEL),
    "potts couplings": Argument(
        lambda x: weights(cv.potts(PATH, x, q=3)), [1.0, 2.0, 4.0], [(0, 1), (2, 1), (2, 3)], BY_LABEL
    ),
    "potts fields": Argument(
        lambda x: weights(cv.potts(NAMED_PATH, q=2, fields=x)), [[1, 2], [3, 5], [8, 1], [0, 4]], [*"abcd"], BY_LABEL
    ),
    "likelihoods": Argument(
        lambda x: marginals(likelihoods=x), [[1, 2], [3, 5], [8, 1]], ["rain", "grass", "hose"], BY_LABEL
    ),
    "one likelihood": Argument(lambda x: marginals(likelihoods={"rain": x}), [0.1, 0.9], ["no", "yes"], BY_LABEL),
    "likelihoods of a plan": Argument(
        lambda x: cv.prepare(WET).infer(likelihoods={"rain": x}).marginals.flat, [0.1, 0.9], ["no", "yes"], BY_LABEL
    ),
    "likelihoods of a sweep": Argument(
        lambda x: cv.sweep(WET, [1.0], likelihoods={"grass": x}).log_z, [0.1, 0.9], ["dry", "wet"], BY_LABEL
    ),
    "over": Argument(lambda x: cv.most_probable(SPINS, over=x).states, [0, 1, 3]),
    "joint": Argument(lambda x: cv.infer(SPINS).joint(x), [0, 1, 3]),
    "correlation": Argument(lambda x: cv.infer(SPINS).correlation(x, [1, 2, 3]), [0, 1, 3]),
    "response": Argument(lambda x: cv.infer(SPINS).response([1, 2, 3], x), [0, 1, 3]),
    "betas": Argument(lambda x: cv.sweep(SPINS, x).log_z, [0.1, 0.5, 2.0]),
    "lattice shape": Argument(cv.graphs.lattice, [2, 3]),
    "ensemble beta": Argument(lambda x: ensemble(beta=x), [0.1, 0.5]),
    "ensemble degrees": Argument(lambda x: ensemble(degrees=x), [3, 4]),
    "ensemble couplings": Argument(lambda x: ensemble(couplings=x), [0.7, -0.2]),
    "ensemble fields": Argument(lambda x: ensemble(fields=x), [0.7, -0.2]),
    "Code matrix": Argument(lambda x: codes.Code(x).matrix.toarray(), H),
    "Code priors": Argument(lambda x: codes.Code(H, priors=x).priors, [0.1, 0.2, 0.3, 0.4]),
    "Code observables": Argument(lambda x: codes.Code(H, observables=x).observables.toarray(), H[:2]),
    "Code punctured": Argument(lambda x: codes.Code(H, punctured=x).punctured, [0, 2]),
    "encode": Argument(codes.Code(H[:2]).encode, [0, 1]),
    "syndrome": Argument(REPETITION.syndrome, [[0, 0, 0, 1], [0, 1, 1, 1]]),
    "model syndrome": Argument(lambda x: weights(REPETITION.model(syndrome=x)), [0, 0, 1]),
    "model llrs": Argument(lambda x: weights(codes.Code(H[:1]).model(x)), [1.0, -2.0, 0.5, 3.0]),
    "decode llrs": Argument(lambda x: codes.Decoder(codes.Code(H[:1])).decode(x).llrs, [1.0, -2.0, 0.5, 3.0]),
    "syndromes": Argument(lambda x: codes.Decoder(REPETITION).decode_syndromes(x).errors, [0, 0, 1]),
    "decoding priors": Argument(
        lambda x: codes.Decoder(REPETITION).decode_syndromes([0, 1, 0], priors=x).errors, [0.01, 0.02, 0.3, 0.4]
    ),
    "ebn0_db": Argument(lambda x: error_rates(ebn0_db=x), [-3.0, 1.0]),
    "flip_probability": Argument(lambda x: error_rates(flip_probability=x), [0.4, 0.1]),
    "erasure_probability": Argument(lambda x: error_rates(erasure_probability=x), [0.9, 0.5]),
    "Relay strengths": Argument(lambda x: codes.Relay(strengths=x).strengths, [-0.2, 0.6]),
    "positions": Argument(points, [[0, 0], [1, 3], [2, 1], [5, 4]], honoured=BY_LABEL),
}


def backwards(kind, argument):
    """The argument's value, listed from the end with each entry under its own label."""
    value = np.array(argument.value)
    labels = (argument.labels or list(range(len(value))))[::-1]
    if kind == "dict":
        return dict(zip(labels, value[::-1].tolist(), strict=True))
    if kind == "series":
        return pd.Series(value[::-1].tolist(), index=labels)
    if kind == "frame":
        return pd.DataFrame(value[::-1], index=labels) if value.ndim == 2 else backwards("series", argument)
    if kind == "columns":
        return pd.DataFrame(value).iloc[:, ::-1] if value.ndim == 2 else pd.DataFrame(value[::-1], index=labels)
    return [pd.Series(row).iloc[::-1] for row in value] if value.ndim == 2 else backwards("dict", argument).values()


@pytest.mark.parametrize("kind", ["dict", "series", "frame", "columns", "rows"])
@pytest.mark.parametrize("name", ARGUMENTS)
def test_labels_are_honoured_or_refused(name, kind):
    argument = ARGUMENTS[name]
    if kind == "rows" and np.ndim(argument.value) == 1:
        given = [backwards("series", argument)] * 2
    else:
        given = backwards(kind, argument)
    try:
        found = argument.call(given)
    except (TypeError, ValueError):
        assert kind not in argument.honoured or np.ndim(argument.value) + (kind == "series") > 2
    else:
        assert_allclose(found, np.broadcast_to(argument.call(argument.value), np.shape(found)))


@pytest.mark.parametrize("name", [name for name in ARGUMENTS if name != "lattice shape"])
def test_objects_with_nothing_to_lose_go_by_position(name):
    call, value, *_ = ARGUMENTS[name]
    table = pd.Series(value) if np.ndim(value) == 1 else pd.DataFrame(value)
    for given in (table, np.ma.array(value), np.array(value, dtype=float)):
        assert_allclose(call(given), call(value))


@pytest.mark.parametrize("name", ARGUMENTS)
def test_masked_entries_sets_and_views_of_other_things_are_refused(name):
    call, value, *_ = ARGUMENTS[name]
    masked = np.ma.array(value)
    masked[-1] = np.ma.masked
    graph = nx.Graph([(0, 1, {"weight": 3}), (1, 2, {"weight": 4}), (2, 3, {"weight": 1})])
    # A masked LLR is an erased bit.
    for given in (
        *[masked] * ("llrs" not in name),
        list(masked),
        graph.degree,
        graph.adj,
        graph.nodes(data=True),
        {0.5, 0.25},
    ):
        with pytest.raises((TypeError, ValueError)):
            call(given)


def test_a_likelihood_goes_by_state():
    for given in (pd.Series({"yes": 0.9, "no": 0.1}), {"yes": 0.9, "no": 0.1}):
        assert cv.infer(WET, likelihoods={"rain": given}).marginal("rain")[1] == pytest.approx(0.9)
    by_row = pd.DataFrame({"yes": [0.9], "no": [0.1]}, index=["rain"])
    for given in (by_row, by_row.T, pd.DataFrame({"rain": [0.1, 0.9]}), pd.Series({"rain": [0.1, 0.9]})):
        assert cv.infer(WET, likelihoods=given).marginal("rain")[1] == pytest.approx(0.9)
    plain = pd.DataFrame([[0.9, 0.1], [0.8, 0.2]])
    assert cv.infer(cv.Model([2, 2]), likelihoods=plain).marginal(0)[0] == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"yes": 0.9}, "no entry for state 'no'"),
        ({"yes": 0.9, "No": 0.1}, "did you mean 'no'"),
        (pd.Series([1, 2], index=["no", "no"]), "two entries for state 'no'"),
        (pd.Series([1, 2, 3]), "each of 2 states"),
    ],
)
def test_wrong_labels_are_named(given, message):
    with pytest.raises(ValueError, match=message):
        marginals(likelihoods={"rain": given})


def test_a_default_index_is_read_as_names_where_numbers_are_names():
    given = {"die": pd.Series([0.1, 0.9])}
    assert_allclose(cv.infer(cv.Model({"die": [1, 0]}), likelihoods=given).marginal("die"), [0.9, 0.1])
    with pytest.raises(ValueError, match="0 is not a state"):
        cv.infer(cv.Model({"die": [1, 2]}), likelihoods=given)


def test_a_table_follows_the_titles_and_labels_of_a_crosstab():
    days = pd.DataFrame({"a": [*"xxxxxyyyyy"], "b": [*"xyyyyxxxyy"]})
    variables, counts = {"a": ["y", "x"], "b": ["x", "y"]}, [[3, 2], [1, 4]]
    for table in (
        pd.crosstab(days.a, days.b),
        pd.crosstab(days.b, days.a),
        days.groupby(["b", "a"]).size(),
        {("x", "y"): 4, ("y", "y"): 2, ("x", "x"): 1, ("y", "x"): 3},
        {"x": {"y": 4, "x": 1}, "y": {"x": 3, "y": 2}},
    ):
        model = cv.Model(variables, [cv.Table(["a", "b"], table)])
        assert model.factors[0].values.tolist() == [counts]
        assert_allclose(weights(cv.Model(variables, model.factors)), np.log(counts).ravel())
    shared = cv.Model(variables, [cv.Table([["a"], ["b"]], {"x": 1, "y": 3})])
    assert_allclose(np.asarray(cv.infer(shared).marginals), [[0.75, 0.25], [0.25, 0.75]])


@pytest.mark.parametrize("nodes", [[0, 1, 2], [2, 0, 1], ["c", "a", "b"], [(0, 1), (1, 0), (1, 1)]])
@pytest.mark.parametrize(
    "form",
    [
        lambda graph: graph.edges,
        lambda graph: graph.edges(data="weight"),
        lambda graph: graph.edges(data=True),
        lambda graph: graph.to_directed().edges,
        lambda graph: nx.MultiGraph(graph).edges,
        lambda graph: nx.get_edge_attributes(graph, "weight"),
        lambda graph: nx.get_edge_attributes(graph.to_directed(), "weight"),
        lambda graph: pd.Series(nx.get_edge_attributes(graph, "weight")),
        nx.to_pandas_edgelist,
        lambda graph: nx.to_pandas_edgelist(graph.to_directed(), source="i", target="j").rename(
            columns={"weight": "J"}
        ),
        nx.to_pandas_adjacency,
        lambda graph: nx.to_pandas_adjacency(graph).iloc[::-1],
    ],
)
def test_every_form_of_a_weighted_graph_keeps_its_couplings(nodes, form):
    a, b, c = nodes
    post = cv.infer(cv.ising(form(nx.Graph([(a, b, {"weight": 3}), (b, c, {"weight": 4})]))), beta=0.1)
    assert_allclose([post.correlation(a, b), post.correlation(b, c)], np.tanh([0.3, 0.4]))


def test_couplings_follow_the_rows_of_the_edges():
    table = pd.DataFrame({"u": [0, 1, 2, 0], "v": [1, 2, 3, 3], "x": [1.0, 2.0, 4.0, 0.0]}).query("x > 0")[::-1]
    expected = weights(cv.ising(PATH, [1, 2, 4]))
    for couplings in (table.x, table.x.sort_index()):
        assert_allclose(weights(cv.ising(table[["u", "v"]], couplings)), expected)
    with pytest.raises(ValueError, match="has the columns"):
        cv.ising(table)
    with pytest.raises(TypeError, match="pass the graph itself"):
        cv.ising(nx.path_graph(3).edges([0, 1]))
    with pytest.raises(ValueError, match=r"\(0, 1\) differs from its reverse"):
        cv.ising({(0, 1): 1.0, (1, 0): 2.0})
    with pytest.raises(TypeError, match="has no order"):
        cv.ising({(0, 1), (1, 2)}, [1, 2])
    with pytest.raises(TypeError, match="integer vertex numbers"):
        cv.ising(np.array([[0.0, 1.0, 3.0]]))


def test_a_whole_float_names_the_same_state_as_its_integer():
    row = pd.DataFrame({0: [0, 1], 1: [1, None], 3: [None, 0]}).iloc[0]
    expected = cv.infer(SPINS, evidence={0: 0, 1: 1}).log_z
    for evidence in (row.dropna(), {0.0: np.float32(0), 1: 1.0}):
        assert cv.infer(SPINS, evidence=evidence).log_z == expected
        assert cv.prepare(SPINS, evidence=evidence).infer().log_z == expected
    with pytest.raises(ValueError, match="dropna"):
        cv.infer(SPINS, evidence=row)
    with pytest.raises(ValueError, match=r"0\.5 is not a state"):
        cv.infer(SPINS, evidence={0: 0.5})


def test_states_by_name_are_weighed():
    best = cv.most_probable(WET, evidence={"grass": "wet"})
    backwards = dict(reversed(best.assignment.items()))
    assert WET.log_weight(backwards) == WET.log_weight(pd.Series(backwards)) == pytest.approx(np.log(0.4))
    assert_allclose(WET.log_weight(pd.DataFrame([backwards] * 2, index=["x", "y"])), np.log([0.4, 0.4]))


def test_an_instance_s_series_is_averaged_by_label():
    def instance(rng):
        return pd.Series({"low": 1.0, "high": 3.0}).sample(frac=1, random_state=rng)

    assert cv.disorder_average(instance, 10, rng=0, workers=1).mean == {"low": 1.0, "high": 3.0}


def test_a_state_that_pandas_reads_as_a_gap_is_not_taken_for_one():
    plan, text = cv.prepare(cv.Model({"pain": ["None", "Mild"], "cough": 2})), "pain,cough\nNone,0\nMild,1\n,1\n"
    with pytest.raises(ValueError, match="may be its state 'None'"):
        plan.infer_many(pd.read_csv(io.StringIO(text)))
    answers = plan.infer_many(pd.read_csv(io.StringIO(text), keep_default_na=False))
    assert answers.marginal("pain")[:, 0].tolist() == [1, 0, 0.5]


def test_numbered_columns_that_could_be_variables_or_states_are_refused():
    frame = pd.DataFrame({1: [0.8, 0.2], 0: [0.9, 0.1]})
    assert cv.infer(cv.Model([2] * 3), likelihoods=frame).marginal(0)[0] == pytest.approx(0.9)
    with pytest.raises(ValueError, match="could be variables or states"):
        cv.infer(cv.Model([2] * 2), likelihoods=frame)


@pytest.mark.parametrize("columns", ["ijv", "IJV", "ijK", "uvx"])
def test_a_third_column_is_not_taken_for_a_spin(columns):
    with pytest.raises(ValueError, match="has the columns"):
        cv.ising(pd.DataFrame([[0, 1, 3], [1, 2, 4]], columns=list(columns)))


def test_vertices_numbered_from_one_add_no_spin():
    graph = nx.Graph([(1, 2, {"weight": 0.5}), (2, 3, {"weight": 0.5})])
    table = nx.to_pandas_edgelist(graph)
    for edges in (graph.edges, {(3, 2): 0.5, (1, 2): 0.5}, table, table.set_index(["source", "target"])):
        assert cv.infer(cv.ising(edges)).log_z == pytest.approx(np.log(8 * np.cosh(0.5) ** 2))
        assert cv.ising(edges, n=5).variables == range(5)


def test_marginals_compute_as_an_array():
    post = cv.infer(cv.ising([], fields=[0.5, -1.0], n=2))
    assert_allclose(post.marginals @ [1, -1], np.tanh([0.5, -1.0]))
    assert_allclose([1, 1] @ (2 * post.marginals - post.marginals), np.asarray(post.marginals).sum(axis=0))
    with pytest.raises(TypeError, match="goes by position"):
        post.marginals @ pd.Series({1: -1, 0: 1})
