import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import cavity as cv
from cavity.cli.terminal import COMPILING

ROOT = Path(__file__).parents[1]


def output_of(name, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    return capsys.readouterr().out


@pytest.mark.parametrize(("name", "rows"), [("ising_chain", 5), ("tree_glass", 5)])
def test_examples_print_their_closed_forms(name, rows, capsys):
    numbers = [re.findall(r"-?\d+\.\d+", line) for line in output_of(name, capsys).splitlines()]
    pairs = [row[-2:] for row in numbers if row]
    assert len(pairs) == rows
    assert all(float(ours) == pytest.approx(float(closed), rel=1e-7) for ours, closed in pairs)


def test_the_tree_code_example(capsys):
    out = output_of("tree_code", capsys)
    assert all(text in out for text in ("0.0360144", "1.8797372246", "not a codeword", "0.0059049"))


def console_examples():
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))):
        for block in re.findall(r"```console\n(.*?)```", page.read_text(), re.DOTALL):
            for example in block.split("$ ")[1:]:
                command, _, shown = example.partition("\n")
                yield pytest.param(command, shown, id=f"{page.stem}: {command}")


@pytest.mark.parametrize(("command", "shown"), list(console_examples()))
def test_commands_in_the_docs_print_what_is_shown(command, shown, tmp_path):
    script = f'cavity() {{ "{sys.executable}" -m cavity "$@"; }}; {command}'
    done = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    pattern = ".*".join(map(re.escape, shown.strip().split("...")))
    printed = done.stdout + done.stderr.replace(f"{COMPILING}\n", "")
    assert re.fullmatch(pattern, printed.strip(), re.DOTALL), printed


def test_the_reference_names_everything_public():
    main, _, of_codes = (ROOT / "docs/api.md").read_text().partition("## `cavity.codes`")
    assert [name for name in cv.__all__ if f"`{name}" not in main] == ["codes"]
    assert [name for name in cv.codes.__all__ if f"`{name}" not in of_codes] == []


def test_links_in_the_docs_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / (target or page.name)
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE) if anchor else []
            assert path.exists(), (page.name, target)
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], anchor
