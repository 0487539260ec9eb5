"""Files that other libraries write with their default settings, and ours as they read them."""

import itertools

import numpy as np
import pytest
from file_checks import AWKWARD_NAMES, GARDEN, assert_refused, chain_with_names, eliminate, families, network
from numpy.testing import assert_allclose

import cavity as cv

pyagrum, dimod, networkx, pandas = map(pytest.importorskip, ("pyagrum", "dimod", "networkx", "pandas"))
models, discrete, readwrite = (pytest.importorskip(f"pgmpy.{m}") for m in ("models", "factors.discrete", "readwrite"))
scipy_io, sparse = pytest.importorskip("scipy.io"), pytest.importorskip("scipy.sparse")

# pyAgrum loads some parts on first use, and crashes if the warnings of that import are errors.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

PARENTS = {"d": ["c", "a", "b"], "b": [], "c": ["b", "a"], "a": []}
SIZES = [(2, 2, 2, 2), (3, 3, 3, 3), (3, 2, 4, 2), (2, 11, 3, 4)]
PGMPY_NAMES = {"uai": "UAI", "bif": "BIF", "net": "NET", "xdsl": "XDSL", "xmlbif": "XMLBIF"}


def random_nodes(rng, sizes, state="s{}", name="{}"):
    """{node: (states, parents, table)}, in no helpful order, and with the four decimals that every writer keeps."""
    q, nodes = dict(zip("abcd", sizes, strict=True)), {}
    for node, parents in PARENTS.items():
        table = rng.multinomial(10_000, rng.dirichlet(np.ones(q[node]), size=[q[p] for p in parents])) / 10_000
        nodes[name.format(node)] = list(map(state.format, range(q[node]))), list(map(name.format, parents)), table
    return nodes


def joint(nodes):
    """With an axis for each node, in alphabetical order."""
    names = sorted(nodes)
    terms = [
        x for node, (_, parents, table) in nodes.items() for x in (table, list(map(names.index, [*parents, node])))
    ]
    return np.einsum(*terms, range(len(names)))


def assert_same_network(model, nodes):
    assert {name: list(model.states(name)) for name in model.variables} == {name: n[0] for name, n in nodes.items()}
    assert_allclose(eliminate(model, {}, list(map(model.index, sorted(nodes)))), joint(nodes), atol=1e-12)


def in_pgmpy(nodes):
    theirs = models.DiscreteBayesianNetwork([(p, node) for node, (_, parents, _) in nodes.items() for p in parents])
    for node, (states, parents, table) in nodes.items():
        names = {name: nodes[name][0] for name in (node, *parents)}
        columns = table.reshape(-1, len(states)).T
        theirs.add_cpds(discrete.TabularCPD(node, len(states), columns, parents, table.shape[:-1], state_names=names))
    return theirs


def in_pyagrum(nodes):
    theirs = pyagrum.BayesNet()
    for node, (states, _, _) in nodes.items():
        theirs.add(pyagrum.LabelizedVariable(node, node, states))
    for node, (_, parents, table) in nodes.items():
        for parent in parents:
            theirs.addArc(parent, node)
        for row in np.ndindex(table.shape[:-1]):
            theirs.cpt(node)[dict(zip(parents, row, strict=True))] = table[row].tolist()
    return theirs


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("suffix", PGMPY_NAMES)
def test_networks_that_pgmpy_writes(tmp_path, rng, suffix, sizes):
    nodes, path = random_nodes(rng, sizes), tmp_path / f"a.{suffix}"
    getattr(readwrite, f"{PGMPY_NAMES[suffix]}Writer")(in_pgmpy(nodes)).write(str(path))
    if suffix == "uai":
        order = sorted(nodes, key=lambda node: (str(len(nodes[node][0])), node))
        assert_allclose(eliminate(cv.read(path), {}, list(map(order.index, "abcd"))), joint(nodes), atol=1e-12)
    else:
        assert_same_network(cv.read(path), nodes)


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("suffix", ["uai", "bif", "net", "xdsl", "bifxml"])
def test_networks_that_pyagrum_writes(tmp_path, rng, suffix, sizes):
    nodes, path = random_nodes(rng, sizes), tmp_path / f"a.{suffix}"
    pyagrum.saveBN(in_pyagrum(nodes), str(path))
    if suffix == "uai":
        assert_allclose(eliminate(cv.read(path), {}, list(map(list(nodes).index, "abcd"))), joint(nodes), atol=1e-12)
    else:
        assert_same_network(cv.read(path), nodes)


@pytest.mark.parametrize(
    ("program", "suffix", "state", "name"),
    [
        *(
            ("pgmpy", suffix, state, "{}-1")
            for suffix in ("bif", "net", "xdsl")
            for state in ("very {} long", ">={}.5")
        ),
        ("pyagrum", "net", "[{}.5;9[", "{}"),
        ("pgmpy", "bif", "0{}", "my {}"),
        ("pgmpy", "xmlbif", "0{}", "my {}"),
        *(("pyagrum", suffix, "{}", "{}_1") for suffix in ("bif", "net")),
        *(("pyagrum", suffix, "très {}", "{}_1") for suffix in ("xdsl", "bifxml")),
    ],
)
def test_odd_names_as_they_write_them(tmp_path, rng, program, suffix, state, name):
    nodes, path = random_nodes(rng, SIZES[2], state, name), tmp_path / f"a.{suffix}"
    if program == "pgmpy":
        getattr(readwrite, f"{PGMPY_NAMES[suffix]}Writer")(in_pgmpy(nodes)).write(str(path))
    else:
        pyagrum.saveBN(in_pyagrum(nodes), str(path))
    assert_same_network(cv.read(path), nodes)


@pytest.mark.parametrize("sizes", SIZES[:3])
def test_markov_networks_that_they_write(tmp_path, rng, sizes):
    q, path = dict(zip("abcd", sizes, strict=True)), tmp_path / "a.uai"
    tables = {scope: rng.integers(1, 99, size=[q[v] for v in scope]) / 8 for scope in ("cab", "dc")}
    weights = np.einsum("cab,dc->abcd", *tables.values())

    theirs = models.DiscreteMarkovNetwork(["ca", "ab", "bc", "dc"])
    theirs.add_factors(*(discrete.DiscreteFactor(list(scope), t.shape, t) for scope, t in tables.items()))
    readwrite.UAIWriter(theirs).write(str(path))
    assert_allclose(eliminate(cv.read(path), {}, list(map(sorted(q, key=q.get).index, "abcd"))), weights)

    theirs = pyagrum.MarkovRandomField()
    for variable, size in q.items():
        theirs.add(variable, size)
    for scope, table in tables.items():
        factor = theirs.addFactor(list(scope))
        for states in np.ndindex(table.shape):
            factor[dict(zip(scope, states, strict=True))] = table[states]
    pyagrum.saveMRF(theirs, str(path))
    assert_allclose(eliminate(cv.read(path), {}, range(4)), weights)
    path.write_text(path.read_text().replace("# {", "# "))
    assert_refused(path, None, "pyAgrum.*lost")


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("suffix", ["net", "xdsl"])
def test_they_read_what_is_written(tmp_path, rng, suffix, sizes):
    nodes, path = random_nodes(rng, sizes), tmp_path / f"a.{suffix}"
    cv.write(network(nodes), path)
    assert_same_network(cv.as_model(getattr(readwrite, f"{PGMPY_NAMES[suffix]}Reader")(str(path)).get_model()), nodes)
    if suffix == "xdsl":
        # pyAgrum takes the parents in another order than GeNIe and pgmpy, so it gets one for each node.
        nodes = {
            node: (states, parents[-1:], table[(0,) * (len(parents) - 1)])
            for node, (states, parents, table) in nodes.items()
        }
        cv.write(network(nodes), path)
    theirs = cv.as_model(pyagrum.loadBN(str(path)))
    assert_allclose(eliminate(theirs, {}, list(map(theirs.index, "abcd"))), joint(nodes), atol=1e-6)


@pytest.mark.parametrize("suffix", ["net", "xdsl.gz"])
def test_order_numbers_and_names_survive_writing(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    odd_states = {"soil": (AWKWARD_NAMES, [], np.eye(len(AWKWARD_NAMES))[0].tolist())}
    for nodes in (GARDEN, odd_states, families(chain_with_names(["node", "data", "net", "class", "discrete", "NA"]))):
        cv.write(network(nodes), path)
        assert list(families(cv.read(path)).items()) == list(nodes.items())
    with pytest.raises(ValueError, match=r"cannot hold the name 'a b'.*write BIF"):
        cv.write(chain_with_names(["a b", "c"]), path)
    with pytest.raises(ValueError, match="below the range of floats"):
        cv.write(cv.Model([2], [cv.Table([0], log_values=[0, -900])]), path)
    with pytest.raises(ValueError, match="only Bayesian networks"):
        cv.write(cv.ising([[0, 1]]), path)
    assert families(cv.read(path)) == nodes


def test_xdsl_keeps_any_name_without_a_space(tmp_path):
    model = chain_with_names([name for name in AWKWARD_NAMES if " " not in name])
    cv.write(model, tmp_path / "a.xml", format="xdsl")
    assert families(cv.read(tmp_path / "a.xml")) == families(model)


BONDS = np.array([[2, 0, 1.5], [1, 2, -2.0], [2, 3, 0.25], [0, 1, 1e-7]])
SPINS = 1 - 2 * np.array(list(itertools.product([0, 1], repeat=4)))


def assert_has_bonds(path, names=range(4), couplings=BONDS[:, 2], fields=(0, 0, 0, 0)):
    model, (i, j) = cv.read(path), BONDS[:, :2].astype(int).T
    log_weights = np.log(eliminate(model, {}, list(map(model.index, names)))).ravel()
    assert_allclose(log_weights, SPINS[:, i] * SPINS[:, j] @ couplings + SPINS @ fields, atol=1e-12)


@pytest.mark.parametrize("names", [range(4), [7, -1, 30, 2], ["é", "NA", "b-1", "c"], [(0, 0), (0, 1), (1, 0), (1, 1)]])
def test_graphs_that_networkx_writes(tmp_path, names):
    path, read_as = tmp_path / "a.edgelist", [str(name) if isinstance(name, tuple) else name for name in names]
    graph = networkx.Graph((names[int(i)], names[int(j)], {"weight": w}) for i, j, w in BONDS)
    for each, write in itertools.product(
        (graph, graph.to_directed(), networkx.MultiGraph(graph)),
        (
            networkx.write_edgelist,
            networkx.write_weighted_edgelist,
            lambda each, path: networkx.write_edgelist(each, path, delimiter=","),
            lambda each, path: networkx.write_edgelist(each, path, delimiter="\t"),
            lambda each, path: networkx.to_pandas_edgelist(each).to_csv(path),
        ),
    ):
        write(each, path)
        assert_has_bonds(path, read_as)
    networkx.write_edgelist(networkx.Graph(list(graph.edges)), path)
    assert_has_bonds(path, read_as, np.ones(4))
    networkx.write_adjlist(graph, path)
    assert_refused(path, 2, "adjacency list")


def test_tables_that_numpy_and_pandas_write(tmp_path):
    path, frame = tmp_path / "a.csv", pandas.DataFrame(BONDS, columns=["i", "j", "J"])
    for write in (
        lambda: np.savetxt(path, BONDS),
        lambda: np.savetxt(path, BONDS, header="i j J"),
        lambda: np.savetxt(path, BONDS[:, ::-1], header="J,i,j", delimiter=","),
        lambda: pandas.DataFrame(BONDS).to_csv(path),
        lambda: frame.to_csv(path),
        lambda: frame.reset_index().to_csv(path, sep="\t"),
        lambda: frame.to_csv(path, sep=";", decimal=","),
    ):
        write()
        assert_has_bonds(path)


def test_matrices_that_scipy_writes(tmp_path):
    path, fields = tmp_path / "a.edges", [0.5, 0, -1, 0]
    triangle = sparse.coo_array((BONDS[:, 2], BONDS[:, :2].astype(int).T), shape=(4, 4))
    matrix = sparse.coo_array(triangle + triangle.T + np.diag(fields))
    np.savetxt(path, np.column_stack(sparse.find(matrix)))
    assert_has_bonds(path, fields=fields)
    pandas.DataFrame({"row": matrix.row, "col": matrix.col, "data": matrix.data}).to_csv(path)
    assert_has_bonds(path, fields=fields)
    for name in ("a.mtx", "a.txt", "a.edges"):
        with (tmp_path / name).open("wb") as file:
            scipy_io.mmwrite(file, matrix)
        assert_refused(tmp_path / name, 1, "Matrix Market.*mmread")


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
@pytest.mark.parametrize("name", ["a.coo", "a.txt", "a.edges"])
def test_models_that_dimod_writes(tmp_path, vartype, name):
    coo = pytest.importorskip("dimod.serialization.coo")
    theirs = dimod.BinaryQuadraticModel({9: 0.5, 2: -1.25}, {(2, 9): 2, (4, 2): -0.75}, 0, vartype)
    (tmp_path / name).write_text(coo.dumps(theirs, vartype_header=True))
    model = cv.read(tmp_path / name)
    for states in itertools.product([0, 1], repeat=3):
        sample = {v: model.states(v)[x] for v, x in zip(model.variables, states, strict=True)}
        assert model.log_weight(states) == pytest.approx(-theirs.energy(sample))
    (tmp_path / "b.coo").write_text(coo.dumps(theirs))
    assert_refused(tmp_path / "b.coo", 1, "vartype_header=True")
