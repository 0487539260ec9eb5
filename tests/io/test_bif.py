import gzip
import json

import numpy as np
import pytest
from file_checks import (
    AWKWARD_NAMES,
    GARDEN,
    as_saved_by_people,
    assert_matches_reference,
    assert_refused,
    chain_with_names,
    eliminate,
    families,
    network,
    save,
    weight_tables,
)
from numpy.testing import assert_allclose

import cavity as cv

CLEAN = """network garden {
}
variable soil { type discrete [ 3 ] { sand, clay, loam }; }
variable crop { type discrete [ 2 ] { poor, good }; }
variable sun { type discrete [ 2 ] { low, high }; }
probability ( soil ) { table 0.25, 0.25, 0.5; }
probability ( sun ) { table 0.35, 0.65; }
probability ( crop | sun, soil ) {
  (high, loam) 0, 1;
  (low, sand) 0.9, 0.1;
  (high, sand) 0.7, 0.3;
  (low, loam) 0.4, 0.6;
  (high, clay) 0.25, 0.75;
  (low, clay) 0.6, 0.4;
}
"""
JAVABAYES = """// A "title
network "A garden" { property "a; {b} // c" ; }
probability ( "crop" "sun" "soil" ) { // 12 values; child slowest
  table 0.9 0.6 0.4 0.7 0.25 0 /* good; */ 0.1 0.4 0.6 0.3 0.75 1 ;
}
variable "soil" { property url = http://example.org/a ; type discrete[3] { "sand" "clay" "loam" }; }
variable "crop" { type discrete[2] { "poor" "good" }; }
variable "sun" { type discrete[2] { "low" "high" }; }
probability ( "soil" ) { table 0.25 0.25 0.5 ; }
probability ( "sun" ) { default 0.35 0.65 ; }
"""


@pytest.mark.parametrize(
    "content",
    [
        *as_saved_by_people(CLEAN),
        JAVABAYES,
        CLEAN.replace("\n", ""),
        CLEAN.replace(";", ";;").replace("variable", "VARIABLE"),
        CLEAN.replace(", ", " /* (x) 1; */ ").replace("\n", "// (low, sand) 1, 0;\n"),
        CLEAN.replace("(low, sand)", '("low", "sand")').replace("0.75", "7.5E-001"),
        CLEAN.replace("(low, loam)", "default"),
        b"// caf\xe9\n" + CLEAN.encode(),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
def test_both_dialects_as_people_save_them(tmp_path, content):
    assert list(families(cv.read(save(tmp_path, "a.bif", content))).items()) == list(GARDEN.items())


@pytest.mark.parametrize("state", ["NA", "None", "01", "Asy/Patch", ">=7.5", "12+", "très fin", "default"])
def test_a_bare_state_stays_text(tmp_path, state):
    model = cv.read(save(tmp_path, "a.bif", CLEAN.replace("clay", state)))
    assert families(model) == GARDEN | {"soil": (["sand", state, "loam"], *GARDEN["soil"][1:])}


@pytest.mark.parametrize("row", ["(very short)", "( very short /* */ )"])
def test_the_states_of_an_only_parent_may_have_spaces(tmp_path, row):
    text = f"""variable hair length {{ type discrete [ 2 ] {{ very short, quite long }}; }}
    variable hat {{ type discrete [ 2 ] {{ no, yes }}; }}
    probability ( hair length ) {{ table 0.3, 0.7; }}
    probability ( hat | hair length ) {{ (quite long) 0.2, 0.8; {row} 0.9, 0.1; }}"""
    assert families(cv.read(save(tmp_path, "a.bif", text)))["hat"][1:] == (["hair length"], [[0.9, 0.1], [0.2, 0.8]])


def test_an_accent_may_be_composed_differently_in_a_row(tmp_path):
    model = cv.read(save(tmp_path, "a.bif", CLEAN.replace("clay,", "é,").replace("clay", "e\u0301")))
    assert (model.states("soil")[1], families(model)["crop"]) == ("é", GARDEN["crop"])


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("  (low, loam) 0.4, 0.6;\n", "", 8, r"row \(low, loam\) of node 'crop' is missing"),
        ("(low, loam)", "(low, sand)", 12, r"row \(low, sand\) of node 'crop' is given twice"),
        ("(low, loam)", "(low, laom)", 12, "node 'crop', 'laom' is not a state of 'soil'; did you mean 'loam'"),
        ("(low, loam)", "(low)", 12, "node 'crop' names 1 state"),
        ("0.4, 0.6", "0.4, 0.5", 12, r"row \(low, loam\) of node 'crop' sums to 0.9"),
        ("0.4, 0.6", "0.99, 0.001", 12, "sums to 0.991"),
        ("0.4, 0.6", "1e-500, 1", 12, "below the range of floats"),
        ("0.4, 0.6", "0, 0", 12, "sums to 0"),
        ("0.4, 0.6", "-0.4, 1.4", 12, "'crop' holds -0.4"),
        ("0.4, 0.6", "nan, 1", 12, "'crop' holds nan"),
        ("0.4, 0.6", "0.4, 0.5, 0.1", 12, "'crop' has 3 number"),
        ("0.4, 0.6", "0,4 0,6", 12, "decimal comma"),
        ("0.4, 0.6", "0.4, 3/5", 12, "node 'crop', not '3/5'"),
        ("0.4, 0.6;", "0.4, 0.6", 12, "'crop' must end with ';'"),
        ("(low, loam)", "table", 12, "both a 'table' and rows"),
        ("(low, loam)", "property a\n(low, loam)", 13, "expected ';'"),
        ("(low, loam)", "/* (low, loam)", 12, "never closed"),
        ("| sun", "| sunn", 8, "'sunn' is a parent of node 'crop', but is not declared; did you mean 'sun'"),
        ("| sun", "| soil", 8, "'crop' lists the parent 'soil' twice"),
        ("| sun", "| crop", 8, "'crop' is its own parent"),
        ("( sun ) { table", "( sun | crop ) { default", 7, "cycle: 'sun' → 'crop' → 'sun'"),
        ("( sun )", "( soil )", 7, "'soil' has a second table"),
        ("( sun )", "( sun, soil )", 7, r"expected '\|'"),
        ("probability ( sun )", "//", 5, "'sun' has no table"),
        ("variable sun", "variable crop", 5, "'crop' is declared twice"),
        ("variable sun", "decision sun", 5, "not 'decision'"),
        ("[ 3 ]", "[ 4 ]", 3, "'soil' declares 4 states, but lists 3"),
        ("discrete [ 3 ]", "continuous", 3, "node 'soil', not 'continuous'"),
        ("sand, clay", "sand, sand", 3, "'soil' lists the state 'sand' twice"),
        ("clay", "argil\udce9", 3, "not UTF-8"),
    ],
)
def test_a_fault_gets_its_node_and_line(tmp_path, old, new, line, cause):
    assert_refused(save(tmp_path, "a.bif", CLEAN.replace(old, new).encode(errors="surrogateescape")), line, cause)


def test_every_truncation_is_refused(tmp_path):
    for length in range(len(CLEAN) - 1):
        with pytest.raises(cv.FormatError):
            cv.read(save(tmp_path, "a.bif", CLEAN[:length]))


@pytest.mark.parametrize("third", ["0.33", "0.333", "0.3333333"])
def test_rounded_rows_are_renormalised(tmp_path, third):
    model = cv.read(save(tmp_path, "a.bif", CLEAN.replace("0.25, 0.25, 0.5", f"{third} " * 3)))
    assert_allclose(families(model)["soil"][2], 1 / 3, rtol=1e-15)


@pytest.mark.parametrize(("row", "cause"), [("default 1 0;", "limit of 33554432"), ("", "is missing")])
def test_a_vast_parent_space_allocates_nothing(tmp_path, row, cause):
    names = [f"v{i}" for i in range(50)]
    text = "".join(f"variable {name} {{ type discrete [2] {{a, b}}; }}" for name in names)
    assert_refused(save(tmp_path, "a.bif", f"{text}\nprobability ({' '.join(names)}) {{ {row} }}"), 2, cause)


@pytest.mark.parametrize("filler", ["/* ", '"\\', "(", " ", "property ", "/"])
def test_long_junk_is_refused_in_one_pass(tmp_path, filler):
    with pytest.raises(cv.FormatError):
        cv.read(save(tmp_path, "a.bif", CLEAN[:-2] + filler * 500_000))


def test_a_long_chain_needs_no_recursion_and_makes_two_blocks(tmp_path):
    n = 5000
    links = cv.Table(np.stack([np.arange(1, n), np.arange(n - 1)], axis=1), np.eye(2))
    cv.write(cv.Model([2] * n, [links, cv.Table([n - 1], [0.5, 0.5])]), tmp_path / "a.bif")
    model = cv.read(tmp_path / "a.bif")
    assert [len(block) for block in model.factors] == [n - 1, 1]
    assert families(model)["x0"] == (["0", "1"], ["x1"], [[1, 0], [0, 1]])


@pytest.mark.parametrize("name", ["asia", "cancer", "survey", "sachs", "child", "alarm", "javabayes_dog-problem"])
def test_published_networks_give_the_reference_answers(data, name):
    assert_matches_reference(data / "bn" / "bif" / f"{name}.bif")


def test_the_case_of_shuffled_rows(data, tmp_path):
    cases = json.loads((data / "cases.json").read_text())
    case = next(
        case for case in (cases if isinstance(cases, list) else cases["cases"]) if case["id"] == "bif-row-order"
    )
    model = cv.read(save(tmp_path, "a.bif", case["model"]))
    assert np.log(eliminate(model, {2: 1})) == pytest.approx(case["expected"]["ln_z"])


def assert_same_as_pyagrum(model, theirs):
    assert len(model.variables) == theirs.size()
    for scope, table in weight_tables(model):
        names = [model.variables[i] for i in scope]
        assert model.states(names[-1]) == tuple(theirs.variable(names[-1]).labels())
        # Its reader rounds to float32.
        assert_allclose(table, theirs.cpt(names[-1]).reorganize(names[::-1]).toarray(), atol=1e-6)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["andes.bif", "hailfinder.bif", "munin1.bif.gz", "pathfinder.bif.gz", "barley.bif.gz"])
def test_large_networks_have_the_tables_that_pyagrum_reads(data, tmp_path, name):
    pyagrum, path = pytest.importorskip("pyagrum"), data / "bn" / "bif" / name
    plain = save(tmp_path, "a.bif", gzip.decompress(path.read_bytes())) if path.suffix == ".gz" else path
    assert_same_as_pyagrum(cv.read(path), pyagrum.loadBN(str(plain)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("suffix", ["bif", "bifxml", "net"])
def test_files_that_pyagrum_writes(tmp_path, suffix):
    pyagrum = pytest.importorskip("pyagrum")
    theirs = pyagrum.fastBN("a{x|y|z}->c{no|yes}<-b[4];c->d")
    pyagrum.saveBN(theirs, str(tmp_path / f"a.{suffix}"))
    ours = families(cv.read(tmp_path / f"a.{suffix}"))
    for name, (_, parents, table) in ours.items():
        assert_allclose(table, theirs.cpt(name).reorganize([name, *parents[::-1]]).toarray(), atol=1e-5)
    assert sorted(ours) == ["a", "b", "c", "d"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("suffix", ["bif", "bifxml"])
@pytest.mark.parametrize("named", [True, False])
def test_pyagrum_and_pgmpy_read_what_is_written(tmp_path, suffix, named):
    pyagrum, readwrite = pytest.importorskip("pyagrum"), pytest.importorskip("pgmpy.readwrite")
    model, path = network(GARDEN | {"sun": (["low", "high"], [], [1e-05, 0.99999])}), tmp_path / f"a.{suffix}"
    cv.write(model if named else cv.Model(model.cardinalities, model.factors), path)
    ours = cv.read(path)
    assert_same_as_pyagrum(ours, pyagrum.loadBN(str(path)))
    theirs = (readwrite.BIFReader if suffix == "bif" else readwrite.XMLBIFReader)(str(path)).get_model()
    for name, (_, parents, table) in families(ours).items():
        assert theirs.get_cpds(name).variables == [name, *parents]
        assert_allclose(np.moveaxis(theirs.get_cpds(name).values, 0, -1), table)


@pytest.mark.parametrize("name", ["a.bif", "a.bif.gz"])
def test_any_names_and_every_bit_round_trip(tmp_path, name):
    model = chain_with_names([*AWKWARD_NAMES, " padded ", "property"])
    cv.write(model, tmp_path / name)
    assert list(families(cv.read(tmp_path / name)).items()) == list(families(model).items())


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (cv.Model([2], [cv.Table([0], [1, 2])]), "only Bayesian networks.*sums to 3"),
        (cv.Model({"a": [1, "1"]}, [cv.Table(["a"], [1, 0])]), "would both be '1'"),
        (cv.Model({"a\nb": 2}, [cv.Table(["a\nb"], [1, 0])]), "control character"),
    ],
)
def test_what_cannot_be_written_leaves_the_old_file(tmp_path, model, cause):
    path = save(tmp_path, "a.bif", CLEAN)
    with pytest.raises(ValueError, match=cause):
        cv.write(model, path)
    assert (path.read_text(), list(tmp_path.iterdir())) == (CLEAN, [path])
