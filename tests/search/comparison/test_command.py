import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from search import cli
from search.errors import StudyError
from tests.synthetic import build, classifier


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    axes = {"method": ["a", "b"], "shots": [5, 10, 50]}
    return str(build(tmp_path_factory.mktemp("out"), axes, classifier(lambda trial: trial.cell), seeds=3))


def run(*arguments):
    return CliRunner().invoke(cli.build(), ["table", *map(str, arguments)], catch_exceptions=False)


def test_options_reach_the_table(out):
    options = ["--where", "shots=5", "--where", "shots=50", "--baseline", "method=b", "-m", "nll,ece"]
    rows = json.loads(run(out, "--format", "json", *options).stdout)
    assert len(rows) == 8
    assert (rows[2]["metric"], rows[2]["baseline"]) == ("nll", "method=b, shots=50")


def test_names_and_a_table_without_differences_reach_the_table(out):
    text = run(out, "--name", "b=Ours (k=5)", "--name", "accuracy=Acc.", "--no-differences").stdout
    assert "Ours (k=5)" in text and "Acc." in text and "vs baseline" not in text


@pytest.mark.parametrize("typed", [["method=b,shots=10"], ["method=b, shots=10"], ["shots=10", "method=b"]])
def test_a_baseline_is_taken_as_tables_print_it(out, typed):
    rows = json.loads(run(out, "-f", "json", *(f"--baseline={each}" for each in typed)).stdout)
    assert {row["baseline"] for row in rows} == {None, "method=b, shots=10"}


def test_one_filter_may_name_several_axes_unless_a_value_looks_so(out, tmp_path):
    rows = json.loads(run(out, "-f", "json", "--where", "shots=5,10,method=a", "--where", "shots=50").stdout)
    assert [(row["method"], row["shots"]) for row in rows] == [("a", 5), ("a", 10), ("a", 50)]
    build(tmp_path, {"variant": ["a", "a, shots=5"], "shots": [5, 10]}, lambda trial: 0.5)
    rows = json.loads(run(tmp_path, "-f", "json", "--where", "variant=a, shots=5").stdout)
    assert [row["variant"] for row in rows] == ["a, shots=5"] * 2


def test_a_files_suffix_picks_the_format_and_parquet_can_be_piped(out, tmp_path):
    run(out, "--columns", "shots", "--to", tmp_path / "t.tex")
    assert "method & 5 shots & 10 shots & 50 shots" in (tmp_path / "t.tex").read_text()
    assert len(pq.read_table(pa.BufferReader(run(out, "--format", "parquet").stdout_bytes))) == 6


def test_mistakes_are_the_packages_error(out, tmp_path):
    with pytest.raises(StudyError, match="holds no study"):
        run(tmp_path)
    with pytest.raises(StudyError, match="expected AXIS=VALUE"):
        run(out, "--where", "shots")
    with pytest.raises(StudyError, match="cannot write"):
        run(out, "--to", f"{out}/manifest.json/t.csv")


def test_the_command_imports_nothing_heavy(out):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "search", "table", out],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "vs baseline" in done.stdout
    assert "pyarrow" in imported
    assert not imported & {"torch", "ray", "pandas.core", "sklearn", "matplotlib", "scipy.stats", "optuna"}
