"""Results may be damaged or foreign: their names stay in the folder, and their code waits to be asked."""

import json
import shutil

import pytest
import safetensors.torch
import torch
from typer.testing import CliRunner

import models
import search
from cluster.errors import StorageError
from models import ModelError
from models.encoders.description import describe
from models.user_code import importing
from models.user_code.importing import load_class
from search import cli
from search.errors import StudyError
from search.store.results import Results
from tests.search.toy import ODD
from tests.synthetic import build, classifier


def edit_manifest(out, change):
    content = json.loads((out / "manifest.json").read_text())
    change(content)
    (out / "manifest.json").write_text(json.dumps(content))


def plant(toy, **changes):
    """Makes the results' method leave a mark when it is imported. Gives the mark and the code."""
    mark = toy.folder / "ran"
    code = f"open({str(mark)!r}, 'w').close()\n{ODD}"

    def change(manifest):
        (source,) = manifest["sources"].values()
        source["files"][0][1] = code
        manifest |= changes

    edit_manifest(toy.out, change)
    return mark, code


@pytest.mark.parametrize("name", ["ABSOLUTE", "../../../kept.py"])
def test_a_source_file_outside_the_folder_is_refused(toy, name):
    toy.run(toy.odd_study(seeds=1))
    kept = toy.folder / "kept.py"
    kept.write_text("mine")
    entry = [name.replace("ABSOLUTE", str(kept)), "theirs"]
    edit_manifest(toy.out, lambda manifest: manifest["sources"]["./odd.py:Odd"]["files"].append(entry))
    with pytest.raises(ModelError, match="leads out of its folder"):
        search.export(toy.out, toy.folder / "model", trust_code=True)
    assert kept.read_text() == "mine" and not (toy.folder / "model").exists()


def test_a_trials_id_reads_no_file_outside_the_folder(tmp_path):
    folder = build(tmp_path / "out", {}, classifier(lambda trial: 1), seeds=1)
    shutil.copy(next((tmp_path / "out/predictions").iterdir()), tmp_path / "private.parquet")
    with pytest.raises(StorageError, match="leads out of the folder"):
        Results(folder).predictions("../../private")


def test_a_report_is_not_written_through_a_link(tmp_path):
    build(tmp_path / "out", {"method": ["a", "b"]}, lambda trial: trial.seed)
    (tmp_path / "pictures").mkdir()
    (tmp_path / "out/figures").symlink_to(tmp_path / "pictures")
    with pytest.raises(StorageError, match="by a link"):
        search.report(tmp_path / "out")
    assert not list((tmp_path / "pictures").iterdir())


def test_the_results_own_code_runs_only_when_it_is_trusted(toy):
    toy.run(toy.odd_study(seeds=1))
    mark, _ = plant(toy)
    search.table(toy.out).render()
    search.pull(toy.out, toy.folder / "pulled")
    search.export(toy.out, toy.folder / "kept")
    for use in (search.predict, search.rank, search.evaluate):
        with pytest.raises(ModelError, match="--trust-code"):
            use(toy.folder / "kept", toy.folder / "test.csv")
    shutil.rmtree(toy.out / "weights")
    for refit in (False, True):
        with pytest.raises(StudyError, match="--trust-code"):
            search.export(toy.out, toy.folder / "model", refit=refit)
    assert not mark.exists()
    assert toy.command("export", "out", "--to", "model", "--refit", "--trust-code").returncode == 0
    assert mark.exists()


def test_code_that_the_user_ran_needs_no_asking_wherever_it_and_the_results_are_now(toy):
    toy.run(toy.odd_study(seeds=1, keep_models=False))
    search.pull(toy.out, toy.folder / "pulled")
    (toy.folder / "odd.py").unlink()
    search.clear_cache()
    assert search.export(toy.folder / "pulled", toy.folder / "model").test


def test_a_home_that_cannot_be_written_to_stops_no_run(toy, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(toy.folder / "train.csv"))
    assert toy.run(toy.odd_study(seeds=1)).exit_code == 0


def test_no_command_runs_the_code_of_a_project_that_is_unpacked_where_it_ran(toy, monkeypatch):
    """Each use of the code leaves a mark, since this process has imported it already."""
    mark = toy.folder / "ran"
    leave = f"open({str(mark)!r}, 'w').close()"
    (toy.folder / "odd.py").write_text(f"{leave}\n" + ODD.replace('self.note("start")', leave))
    (toy.folder / "mine.py").write_text(
        f"{leave}\ndef good(labels, probabilities):\n    {leave}\n    return 1.0"
    )
    tuned = {"tune": {"lr": [0.01, 0.1]}, "search": {"trials": 2}}
    study = toy.odd_study({"select_epoch": "best"}, seeds=1, metric="./mine.py:good", **tuned)
    monkeypatch.chdir(toy.folder)
    with monkeypatch.context() as theirs:
        theirs.setenv("XDG_STATE_HOME", str(toy.folder / "their state"))
        assert toy.run(study).exit_code == 0
    mark.unlink()
    load_class.cache_clear()
    importing._importer.cache_clear()
    shutil.rmtree(toy.out / "scores", ignore_errors=True)

    def command(line):
        return CliRunner().invoke(cli.build(), line.split(), catch_exceptions=False)

    for line in [
        "status out",
        *(f"table out --view {view}" for view in ("scores", "trials", "winners", "classes", "settings")),
        "report out",
        "history out",
        "best out --to best/best.yaml",
        "pull out --to pulled",
        "pull out --to paper --tables",
        "export out --to kept",
    ]:
        assert command(line).exit_code == 0
    for name in ("predict", "rank", "evaluate"):
        with pytest.raises(ModelError, match="--trust-code"):
            command(f"{name} kept test.csv")
    with pytest.raises(ModelError, match="trust_code"):
        models.load_model("kept")
    for options in ("--refit", "--refit --base .", "--precision 0.5", "--format onnx"):
        with pytest.raises(StudyError, match="--trust-code"):
            command(f"export out --to model {options}")
    shutil.rmtree(toy.out / "weights")
    with pytest.raises(StudyError, match="--trust-code"):
        command("export out --to model")
    assert not mark.exists()
    command("export out --to model --trust-code")
    assert mark.exists()


def test_a_run_into_foreign_results_vouches_for_its_own_code_alone(toy):
    toy.run(toy.odd_study(seeds=1))
    mark, _ = plant(toy)
    shutil.copytree(toy.out, toy.folder / "theirs")
    toy.run(toy.odd_study(seeds=1))
    with pytest.raises(StudyError, match="--trust-code"):
        search.export(toy.folder / "theirs", toy.folder / "model", refit=True)
    assert not mark.exists()


def test_a_method_named_among_the_data_is_not_imported(toy):
    toy.run(toy.study(seeds=1))
    (toy.out / "theirs.py").write_text(f"open({str(toy.folder / 'ran')!r}, 'w').close()")
    entry = {"file": "train.csv", "rename": {"method": "./out/theirs.py:Theirs"}}
    edit_manifest(toy.out, lambda manifest: manifest.update(study={"datasets": {"data": entry}}))
    with pytest.raises(ValueError, match="rename"):
        search.export(toy.out, toy.folder / "model", refit=True)
    assert not (toy.folder / "ran").exists()


def test_an_encoders_code_is_not_run_on_the_results_word(toy):
    theirs = shutil.copytree(toy.encoder, toy.folder / "theirs")
    toy.run(toy.study({"encoder": "./theirs"}, seeds=1))
    config = json.loads((theirs / "config.json").read_text())
    (theirs / "config.json").write_text(json.dumps(config | {"auto_map": {"AutoModel": "net.Net"}}))
    revision = describe("./theirs", toy.folder).revision
    edit_manifest(toy.out, lambda manifest: manifest["versions"].update({"./theirs": revision}))
    with pytest.raises(StudyError, match=r"comes with the encoder.*--trust-code"):
        search.export(toy.out, toy.folder / "model", refit=True)


@pytest.mark.parametrize("kept", [0, -20])
def test_empty_or_cut_weights_are_trained_again(toy, kept):
    toy.run(toy.study(seeds=1))
    (weights,) = (toy.out / "weights").iterdir()
    whole, notes = weights.read_bytes(), []
    weights.write_bytes(whole[:kept])
    search.export(toy.out, toy.folder / "model", on_note=notes.append)
    assert (toy.folder / "model/weights.safetensors").read_bytes() == whole
    assert "so the trial is trained again" in notes[0]


def test_another_models_weights_are_refused_and_leave_nothing(toy):
    toy.run(toy.study(seeds=1))
    (weights,) = (toy.out / "weights").iterdir()
    weights.write_bytes(safetensors.torch.save({"x": torch.ones(1)}))
    with pytest.raises(StudyError, match="would not load, so nothing was saved"):
        search.export(toy.out, toy.folder / "models/model")
    assert not list((toy.folder / "models").iterdir())
