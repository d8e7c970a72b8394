"""The worked example that opens each guide runs as printed, and prints what the guide shows."""

import re
import shlex
import shutil

import pytest
from typer.testing import CliRunner

from search.cli import build
from tests import tiny
from tests.manual.pages import blocks, text_of

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return tiny.build_encoder(tmp_path_factory.mktemp("encoder"), "sentence")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, encoder):
    # A folder of this name stands in for the hub's model.
    shutil.copytree(encoder, tmp_path / ENCODER)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def commands(page):
    return [shlex.split(line, comments=True) for block in blocks(page, "sh") for line in block.splitlines()]


def typed(command, *overrides):
    """Runs a command in this process, which spares each one the import of torch and the start of Ray."""
    program, *arguments = command
    assert program == "episweep"
    if arguments[0] == "run":
        arguments += ["--workers", "0", *(f"--set={each}" for each in overrides)]
    done = CliRunner().invoke(build(), arguments, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def run_example(page, folder, *overrides):
    """Saves the page's first study under the name that the page gives it, and runs the first command."""
    command = commands(page)[0]
    assert f"`{command[2]}`" in text_of(page)
    (folder / command[2]).write_text(blocks(page, "yaml")[0])
    return typed(command, *overrides)


def lines(text):
    return [line.split() for line in text.splitlines() if line.strip()]


def layout(text):
    """How each table's heading and rows begin, less the figures, which a stand-in encoder changes."""
    tables = re.findall(r"^(.*)\n─.*\n((?:\n?\S.*  .*\n)+)", text, re.MULTILINE)
    rows = (words for table in tables for words in lines("\n".join(table)))
    return [[word for word in words[:2] if not re.match(r"[-+]?\d", word)] for words in rows]


def assert_laid_out_as_shown(page, printed):
    shown = layout(blocks(page, "text")[0])
    assert shown and layout(printed) == shown


def test_the_deciding_example_ends_with_its_answer(folder):
    printed = run_example("docs/deciding.md", folder, "decide.most=5")
    assert_laid_out_as_shown("docs/deciding.md", printed)
    assert "of 3 comparisons with the baseline (method=probe)" in printed


def test_the_study_file_example_gives_the_tables_and_the_report(folder):
    assert_laid_out_as_shown("docs/study-file.md", run_example("docs/study-file.md", folder))
    *tables, report = commands("docs/tables.md")
    shown = layout(*blocks("docs/tables.md", "text"))
    assert shown and layout("\n".join(map(typed, tables)))[: len(shown)] == shown
    assert r"\toprule" in (folder / "table.tex").read_text()
    # The page's Python writes the same report, and drawing it is slow.
    assert report == ["episweep", "report", "out/shots"]
    names = {}
    exec(*blocks("docs/tables.md", "python"), names)
    assert len(names["frame"]) == 2 and (folder / "out/shots/report.html").exists()


def test_the_metric_example_prints_the_very_figures_shown(folder):
    page = "docs/metrics.md#Your own metric"
    (folder / "mine.py").write_text(*blocks(page, "python"))
    shown = lines(*blocks(page, "text"))
    assert lines(run_example(page, folder))[: len(shown)] == shown
    assert "MCC" in typed(commands(page)[1])


def test_the_pandas_example_prints_the_very_figures_shown(capsys):
    page = "docs/result-format.md"
    exec(*blocks(page, "python"), {})
    assert lines(capsys.readouterr().out) == lines(*blocks(page, "text"))


def test_the_uncertainty_example_exports_a_model_that_abstains(folder):
    page = "docs/metrics.md#Uncertainty"
    assert_laid_out_as_shown(page, run_example(page, folder))
    *export, _ = commands(page)[1]
    # A random encoder is too often wrong for the page's precision.
    typed([*export, "0.1"])
    assert (folder / "model" / "model.json").exists()
