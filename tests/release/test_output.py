"""The release's output folder and exported models, in today's hands."""

import shutil
from pathlib import Path

import pytest

import search
from tests.release import pins

OUTPUT, EXPORTS = pins.read("output.json"), pins.read("exports.json")
VARIANTS = OUTPUT["variants"]


@pytest.fixture
def project(tmp_path):
    """A copy of the study and its output, far from where they were made."""
    return shutil.copytree(
        pins.PINNED, tmp_path / "moved", ignore=shutil.ignore_patterns("exports", "studies", "encoders")
    )


def test_the_output_gives_the_released_table(project):
    pins.assert_same_means(project / "output", OUTPUT["table"])


def test_its_status_and_report_name_the_failed_trials(project):
    status = search.status(project / "output")
    assert status.state == "done"
    assert sum(cell.failed for cell in status.cells) == OUTPUT["failed"] > 0
    assert "diverging" in Path(search.report(project / "output").path).read_text(encoding="utf-8")


def test_its_winners_are_shown_and_make_a_study_that_runs(project, tmp_path):
    out, where = project / "output", {"variant": "own,mlp,probe"}
    trials = search.table(out, view="trials", where=where).to_arrow().to_pylist()
    won = [{"lr": row["tuned_lr"]} for row in trials if row["winner"]]
    assert "lr" in search.table(out, view="importance").render() and search.status(out).best > 0
    found = search.best(out, where=where, to=tmp_path / "best.yaml", base=project)
    assert [cell.settings for cell in found.cells] == won and len(won) == 2
    assert search.run(found.study, tmp_path / "again", workers=0, progress=False).exit_code == 0


def test_a_run_on_it_says_first_that_it_trains_again_and_keeps_the_old_records(project, capfd):
    before = {file: file.read_bytes() for file in (project / "output" / "trials").iterdir()}
    result = search.run(project / "study.yaml", project / "output", workers=0, overrides=["search.trials=1"])
    said = capfd.readouterr().err
    assert result.trained and said.index("the study is trained again") < said.index("trials to run")
    assert all(file.read_bytes() == content for file, content in before.items())


@pytest.mark.parametrize("name", EXPORTS)
def test_a_released_export_predicts_as_it_did(tmp_path, name):
    folder = shutil.copytree(pins.PINNED / "exports" / name, tmp_path / "model")
    shutil.copytree(pins.PINNED / "encoder", folder / "encoder")
    pins.assert_same_predictions(folder, EXPORTS[name])


@pytest.mark.parametrize("name", VARIANTS)
def test_released_weights_export_to_the_same_model(project, name):
    search.export(project / "output", project / "model", where={"variant": name}, base=project)
    pins.assert_same_predictions(project / "model", EXPORTS[name])
