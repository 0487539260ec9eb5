import gzip

import pytest
from file_checks import (
    AWKWARD_NAMES,
    GARDEN,
    as_saved_by_people,
    assert_matches_reference,
    assert_refused,
    chain_with_names,
    families,
    save,
)

import cavity as cv

CLEAN = """<?xml version="1.0"?>
<BIF VERSION="0.3"><NETWORK><NAME>garden</NAME>
<VARIABLE><NAME>soil</NAME><OUTCOME>sand</OUTCOME><OUTCOME>clay</OUTCOME><OUTCOME>loam</OUTCOME></VARIABLE>
<VARIABLE TYPE="nature"><NAME> crop </NAME><OUTCOME>poor</OUTCOME><OUTCOME>good</OUTCOME></VARIABLE>
<DEFINITION><FOR>crop</FOR><GIVEN>sun</GIVEN><GIVEN>soil</GIVEN>
<TABLE>0.9 0.1 0.6 0.4 0.4 0.6 <!-- high --> 0.7 0.3 0.25 0.75 0 1</TABLE></DEFINITION>
<VARIABLE><NAME>sun</NAME><OUTCOME>low</OUTCOME><OUTCOME>high</OUTCOME><PROPERTY>a = (1, 2)</PROPERTY></VARIABLE>
<DEFINITION><FOR>soil</FOR><TABLE>0.25 0.25 0.5</TABLE></DEFINITION>
<DEFINITION><FOR>sun</FOR><TABLE>0.35 0.65</TABLE></DEFINITION>
</NETWORK></BIF>
"""
OLD = (
    CLEAN.replace(' VERSION="0.3"', "")
    .replace("DEFINITION", "PROBABILITY")
    .replace("OUTCOME", "VALUE")
    .replace("<VARIABLE>", "<VARIABLE><TYPE>discrete</TYPE>")
)
CROP = "0.9 0.1 0.6 0.4 0.4 0.6 <!-- high --> 0.7 0.3 0.25 0.75 0 1"


@pytest.mark.parametrize(
    "content",
    [
        *as_saved_by_people(CLEAN),
        CLEAN.lower(),
        CLEAN.replace("<BIF", '<!DOCTYPE BIF [<!ELEMENT BIF (NETWORK)*><!ATTLIST VARIABLE TYPE CDATA "nature">]><BIF'),
        OLD,
        OLD.replace(CROP, "0.9 0.6 0.4 0.7 0.25 0 0.1 0.4 0.6 0.3 0.75 1"),
        CLEAN.encode("utf-16"),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
def test_both_versions_as_people_save_them(tmp_path, content):
    assert list(families(cv.read(save(tmp_path, "a.xml", content))).items()) == list(GARDEN.items())


@pytest.mark.parametrize("encoding", ["UTF-8", "ISO-8859-1", "windows-1252", "UTF-16"])
def test_the_declared_encoding_is_followed(tmp_path, encoding):
    text = CLEAN.replace("?>", f' encoding="{encoding}"?>').replace("clay", "argilé")
    assert cv.read(save(tmp_path, "a.bifxml", text.encode(encoding))).states("soil")[1] == "argilé"


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ('"nature"', '"decision"', 4, "'crop' is of the kind 'decision'"),
        ('"nature"', '"utility"', 4, "'crop' is of the kind 'utility'"),
        ("0.75 0 1", "0.75", 6, "'crop' has 10 number.*needs 12"),
        ("0.7 0.3", "0.7 0.7", 6, r"\(high, sand\) of node 'crop' sums to 1.4"),
        ("<GIVEN>sun", "<GIVEN>moon", 5, "'moon' is a parent of node 'crop'"),
        ("<TABLE>0.35 0.65</TABLE>", "", 9, "'sun' needs one <table>"),
        ("<TABLE>0.35 0.65</TABLE>", "<ENTRY/>", 9, "'sun' has a <entry>"),
        ("0.35 0.65", "0.35 <B>0.1</B> 0.65", 9, "'sun' has a <b>"),
        ("</NETWORK>", "</NETWORK><NETWORK/>", 10, "one <network>"),
        ("</BIF>\n", "", 10, "damaged or incomplete"),
        ("BIF", "html", 2, "root element is <html>"),
        ("clay", "argil\udce9", 3, "declared encoding"),
        ("clay", "&clay;", 3, "undefined entity"),
        ("?>", ' encoding="no-such"?>', 1, "encoding"),
        ("?>", ' encoding="Shift_JIS"?>', 1, "encoding"),
        ("<BIF", '<!DOCTYPE BIF [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><BIF', 2, "entity 'a'"),
        ("<BIF", '<!DOCTYPE BIF [<!ENTITY a SYSTEM "beside.txt">]><BIF', 2, "entity 'a'"),
        ("<BIF", '<!DOCTYPE BIF SYSTEM "beside.dtd"><BIF', 2, "external entity"),
        ("<BIF", "<!DOCTYPE BIF [" + '<!ATTLIST A B CDATA "c">' * 101 + "]><BIF", 2, "limit of 100 attributes"),
        ("a = (1, 2)", "<a>" * 200 + "</a>" * 200, 7, "limit of 100 levels"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_fault_gets_its_node_and_line(tmp_path, old, new, line, cause):
    assert_refused(save(tmp_path, "a.xmlbif", CLEAN.replace(old, new).encode(errors="surrogateescape")), line, cause)


def test_an_old_table_that_fits_both_layouts_is_not_guessed(tmp_path):
    assert_refused(save(tmp_path, "a.xml", OLD.replace(CROP, "1 0 " * 3 + "0 1 " * 3)), 5, "'crop'.*fastest or slowest")


@pytest.mark.parametrize(
    "name",
    ["hand_aima-alarm", "javabayes_dog-problem", "samiam_smets-wouters", "weka_smets-wouters_usa", "weka_sw_usa"],
)
def test_files_of_other_programs_give_the_reference_answers(data, name):
    assert_matches_reference(data / "bn" / "xmlbif" / f"{name}.xml")


@pytest.mark.parametrize("name", ["a.xmlbif", "a.xml.gz"])
def test_any_names_and_every_bit_round_trip(tmp_path, name):
    model = chain_with_names([*AWKWARD_NAMES, "]]>", "&amp;"])
    cv.write(model, tmp_path / name)
    assert list(families(cv.read(tmp_path / name)).items()) == list(families(model).items())


def test_a_name_with_outer_spaces_is_not_written(tmp_path):
    with pytest.raises(ValueError, match="' a'"):
        cv.write(chain_with_names([" a", "b"]), tmp_path / "a.xml")
    assert not list(tmp_path.iterdir())
