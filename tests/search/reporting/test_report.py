import html
import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

from search import cli
from search.comparison import table
from search.errors import StudyError
from search.reporting import report
from tests.synthetic import LR, build

METHODS = {"method": ["a", "b"]}


def score(trial):
    return 0.5 + trial.cell / 10 + (trial.seed * (trial.cell + 1)) % 3 / 100


def text_of(written):
    page = re.sub(r"<[^>]*>", " ", Path(written.path).read_text())
    return " ".join(html.unescape(page).split())


@pytest.mark.parametrize(
    "subject",
    [
        "accuracy-against-shots",
        "nll-against-shots",
        "difference-from-the-baseline",
        "effect-of-each-axis",
        "accuracy-on-validation-by-epoch",
        "loss-by-epoch",
        "tuning-history",
        "importance-of-settings",
        "tuning-lr",
        "pareto-front",
        "reliability",
        "confusion",
        "pca",
        "t-sne",
        "label-similarity",
        "singular-values",
    ],
)
def test_a_study_that_has_everything_gets_every_kind_of_figure(hostile_report, subject):
    assert any(Path(figure).name.startswith(subject) for figure in hostile_report[1].figures)


def test_figures_are_pdf_and_png_under_safe_names(hostile_report):
    out, written = hostile_report
    assert set(map(Path, written.figures)) == set((out / "figures").iterdir())
    for path in map(Path, written.figures):
        assert re.fullmatch("[a-z0-9-]+", path.stem)
        assert path.read_bytes().startswith({".png": b"\x89PNG", ".pdf": b"%PDF"}[path.suffix])
        assert b"/Type3" not in path.read_bytes()


def test_the_page_holds_the_tables_figures_the_failures_and_the_cost(hostile_report):
    out, written = hostile_report
    text = text_of(written)
    assert all(f"{mean:.3f}" in text for mean in table(out).to_arrow()["mean"].to_pylist())
    assert all(sentence in text for sentence in [*written.findings, *written.cautions])
    assert "1 trial failed" in text
    assert "the loss became NaN" in text
    assert "tuning 24 0 0 0 48 s 0.00 final 11 0 1 0 24 s" in text
    assert "5 shots 20 12 32 60" in text


def test_the_study_can_be_copied_out_of_the_page(tmp_path):
    study = {
        "data": {"file": "a&b.csv"},
        "fixed": {"template": "{text} <b>: {mask}", "lr": 1e-5},
        "name": "no",
    }
    page = Path(report(build(tmp_path, {}, score, study=study)).path).read_text()
    assert YAML(typ="safe").load(html.unescape(re.search("<pre[^>]*>(.*)</pre>", page, re.S)[1])) == study


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("finished", [0, 1, 3, 5, 8])
def test_a_running_study_gives_a_report_that_says_so(tmp_path, finished):
    left = iter(range(finished))

    def so_far(trial):
        return "pending" if next(left, None) is None else score(trial)

    written = report(build(tmp_path, METHODS, so_far, seeds=3, space=LR, trials=2, state="running"))
    assert "still running" in written.cautions[0]
    assert ("No final trial has finished yet." in written.findings) == (finished < 3)
    assert f"Trials run {finished} " in text_of(written)


def test_a_new_report_removes_its_stale_figures_and_spares_the_users(tmp_path):
    assert report(build(tmp_path, METHODS, score)).figures
    (tmp_path / "figures/mine.png").write_text("kept")
    report(tmp_path, where={"method": "a"})
    assert [path.name for path in (tmp_path / "figures").iterdir()] == ["mine.png"]


def test_the_command_prints_the_path_and_can_leave_the_output_untouched(tmp_path):
    build(tmp_path / "out", METHODS, score)
    before = set((tmp_path / "out").rglob("*"))
    options = ["--to", str(tmp_path / "paper"), "--baseline", "method=b"]
    done = CliRunner().invoke(
        cli.build(), ["report", str(tmp_path / "out"), *options], catch_exceptions=False
    )
    assert done.stdout == f"{tmp_path}/paper/report.html\n"
    assert "worse than that of the baseline (method=b)" in (tmp_path / "paper/report.html").read_text()
    assert set((tmp_path / "out").rglob("*")) == before


def test_a_folder_with_no_study_is_refused(tmp_path):
    with pytest.raises(StudyError, match="holds no study"):
        report(tmp_path)
