import pytest
from file_checks import GARDEN, as_saved_by_people, assert_matches_reference, assert_refused, families, network, save

import cavity as cv

CLEAN = r"""net { HR_Desc = "50% \"dry\"; {not} data = (1);"; node_size = (80 40); }
node soil { label = "Soil"; states = ("sand" "clay" "loam"); }
discrete node crop { states = ("poor" "good"); }
node sun { states = ("low" "high"); }
potential (soil) { data = ( 0.25 0.25 0.5 ); }
potential (sun |) { model_data = ( Distribution (1, 0) ); data = ( 3.5E-001 0.65 ); }
potential (crop | sun soil) { data
  = (((0.9 0.1)(0.6 0.4)(0.4 0.6)) % sun="low; 1
     ((0.7 0.3)(0.25 0.75)(0 1)));
}
"""
CLASS = "class garden { inputs = (); outputs = (crop);\n" + CLEAN.partition("\n")[2] + "} % class garden"


@pytest.mark.parametrize("content", [*as_saved_by_people(CLEAN), CLASS, CLEAN.replace("; }", ";; };")])
def test_nets_and_classes_as_people_save_them(tmp_path, content):
    assert list(families(cv.read(save(tmp_path, "a.net", content))).items()) == list(GARDEN.items())


@pytest.mark.parametrize(
    ("attributes", "states"),
    [
        ('("" "" ""); subtype = interval; state_values = (0 2.5 5 inf)', ("0 - 2.5", "2.5 - 5", "5 - inf")),
        ('("none" "" ""); subtype = number; state_values = (0 10 20)', ("none", "10", "20")),
        ('("" "" "")', ("0", "1", "2")),
        (r'("5%" "a \"b\"" "c; d")', ("5%", 'a "b"', "c; d")),
    ],
)
def test_states_that_are_empty_or_full_of_marks(tmp_path, attributes, states):
    model = cv.read(save(tmp_path, "a.net", CLEAN.replace('("sand" "clay" "loam")', attributes)))
    assert model.states("soil") == states


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("node sun", "continuous node sun", 4, "'sun' is of the kind 'continuous'"),
        ("node sun", "decision sun", 4, "'sun' is of the kind 'decision'"),
        ("node sun", "utility sun", 4, "'sun' is of the kind 'utility'"),
        ("node sun", "discrete function sun", 4, "'sun' is of the kind 'function'"),
        ("node sun", "instance sun : sky", 4, "'sun' is of the kind 'instance'"),
        (" data = ( 3.5E-001 0.65 );", "", 6, "'sun' has no data, only an expression"),
        ("data = ( 0.25 0.25 0.5 );", "", 5, "'soil' has no data$"),
        ("model_data", "data", 6, "'sun' has 'data' twice"),
        ("(0 1)", "", 8, "'crop' has 10 number"),
        ("(0 1)", "(1 1)", 8, r"\(high, loam\) of node 'crop' sums to 2"),
        ("(soil)", "(soil sun)", 5, r"expected '\|'"),
        ('"low" "high")', '"" ""); state_values = (1 2 3)', 4, "state_values of node 'sun'"),
        ("potential (soil)", "} potential (soil)", 5, "the end of the file"),
    ],
)
def test_a_fault_gets_its_node_and_line(tmp_path, old, new, line, cause):
    assert_refused(save(tmp_path, "a.net", CLEAN.replace(old, new)), line, cause)


def test_every_truncation_is_refused(tmp_path):
    for length in range(len(CLEAN) - 1):
        with pytest.raises(cv.FormatError):
            cv.read(save(tmp_path, "a.net", CLEAN[:length]))


def test_a_format_that_is_only_read_says_so(tmp_path):
    with pytest.raises(ValueError, match="can only be read"):
        cv.write(network(GARDEN), tmp_path / "a.cnf")


@pytest.mark.parametrize(
    "name", ["bnlearn_alarm", "bnlearn_asia", "bnlearn_child", "hugin_chest_clinic", "hugin_studfarm"]
)
def test_files_of_other_programs_give_the_reference_answers(data, name):
    assert_matches_reference(data / "bn" / "net" / f"{name}.net")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("reject_oil_wildcatter", "'Pay'.*utility"),
        ("reject_waste_incinerator", "'E'.*continuous"),
        ("hugin_aggregate", "'p'.*function"),
        ("hugin_family_out", "'C8_1' has no data"),
        ("hugin_headache_class", "'Ha' has no data"),
    ],
)
def test_files_that_are_not_plain_tables_are_refused(data, name, cause):
    with pytest.raises(cv.FormatError, match=cause):
        cv.read(data / "bn" / "net" / f"{name}.net")
