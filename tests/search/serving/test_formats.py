"""`export --format`, from a study's results to a folder that works without episweep."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import models
import search
from models.errors import ModelError
from search.errors import StudyError
from tests.search.serving.converted import TEXTS, card_lines, columns, follow_card

SPLITS = {split: f"{split}.csv" for split in ("train", "validation", "test")}
BARRED = ("torch", "transformers", "episweep", "models", "search", "data_prep", "onnx")


def run(toy, fixed=None, **keys):
    toy.run(toy.study(fixed, seeds=1, **keys))


def left_in(toy):
    return [path.name for path in toy.folder.iterdir() if path.name.startswith((".export", "model"))]


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr("search.serving.recorded._run", lambda *_: pytest.fail("it trained"))


def test_the_cards_lines_run_where_torch_and_episweep_cannot_be_imported(toy):
    fixed = {"method": "epinet", "pooling": "mask", "eval_indices": 20, "epochs": 20}
    run(toy, fixed, data={**SPLITS, "unknown": ["fear"], "clean": True})
    done = toy.command("export", "out", "--to", "model", "--format", "onnx", "--precision", "0.6")
    assert (done.returncode, done.stdout) == (0, "") and "Warning" not in done.stderr
    assert "its answers are within" in done.stderr
    folder = toy.folder / "model"
    assert {file.name for file in folder.iterdir()} == {
        *("model.onnx", "tokenizer.json", "labels.json", "export.json", "README.md")
    }
    script = f"import sys\nsys.modules.update(dict.fromkeys({BARRED}))\n{card_lines(folder)}"
    script += f"print(json.dumps({{name: own.tolist() for name, own in classify({TEXTS!a}).items()}}))"
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    used = subprocess.run([sys.executable, "-c", script], cwd=folder, env=environment, capture_output=True)
    assert used.returncode == 0, used.stderr
    found = json.loads(used.stdout.splitlines()[-1])

    search.export(toy.out, toy.folder / "own", precision=0.6)
    wanted = columns(toy.folder / "own", TEXTS)
    for name in ("probabilities", "uncertainty", "aleatoric", "epistemic", "novelty"):
        np.testing.assert_allclose(found[name], wanted[name], atol=1e-4)
    labels = [*json.loads((folder / "labels.json").read_text()), None]
    assert [labels[at] for at in found["prediction"]] == list(wanted["prediction"])
    assert json.loads((folder / "export.json").read_text())["checked"]["texts"] > 48


def test_a_refit_converts_and_episweep_says_what_the_folder_is(toy):
    run(toy)
    exported = search.export(toy.out, toy.folder / "model", format="transformers", refit=True)
    assert exported.test is None and exported.checked.difference < 1e-5
    assert "unscored" in (exported.folder / "README.md").read_text()
    for use in (models.load_model, lambda folder: search.predict(folder, ["a"])):
        with pytest.raises(ModelError, match=r"exported with --format transformers.*README\.md"):
            use(exported.folder)


def test_the_default_card_has_lines_that_run(toy):
    run(toy, data={**SPLITS, "clean": True})
    exported = search.export(toy.out, toy.folder / "model")
    assert exported.checked is None and "'prediction'" in follow_card(exported.folder)[1]
    assert "user mentions, punctuation" in (exported.folder / "README.md").read_text()


def test_a_model_that_differs_is_refused_and_nothing_is_left(toy, monkeypatch):
    run(toy)
    monkeypatch.setattr(
        "models.converting.traceable._Traced.attend", lambda _, joint, *__: joint.chunk(3, 2)[0]
    )
    with pytest.raises(StudyError, match="nothing was saved: the converted model differs from `predict` by"):
        search.export(toy.out, toy.folder / "model", format="onnx")
    assert not left_in(toy)


def test_without_the_data_it_is_checked_on_other_texts(toy):
    run(toy)
    (toy.folder / "train.csv").unlink()
    notes = []
    assert (
        search.export(toy.out, toy.folder / "model", format="onnx", on_note=notes.append).checked.texts < 48
    )
    assert "built-in texts alone" in notes[0]


def test_what_cannot_be_converted_is_refused_before_any_training(toy, no_training):
    variants = {"words": {"method": "tfidf"}, "cloze": {"method": "zero_shot", "encoder": toy.encoder}}
    study = {"data": SPLITS, "fixed": {"shots": 5}, "variants": variants, "seeds": 1}
    (toy.folder / "study.yaml").write_text(json.dumps(study))
    toy.run(toy.folder / "study.yaml")
    for variant, kind, reason in [
        ("words", "onnx", "tfidf is not one"),
        ("words", "transformers", "tfidf is not one"),
        ("cloze", "transformers", "Use --format onnx"),
        ("cloze", "onxx", "onnx"),
    ]:
        with pytest.raises(ModelError, match=reason):
            search.export(toy.out, toy.folder / "model", format=kind, where={"variant": variant}, refit=True)
    assert not left_in(toy)


def test_a_missing_library_is_named_with_the_command_that_installs_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ModelError, match=r"pip install onnxruntime`.*'\.\[onnx\]'"):
        search.export(tmp_path / "out", tmp_path / "model", format="onnx")


def test_converting_anothers_head_needs_trust_in_its_code(toy, monkeypatch):
    toy.run(toy.odd_study({"diary": "none"}, seeds=1))
    monkeypatch.setenv("XDG_STATE_HOME", str(toy.folder / "another user"))
    with pytest.raises(StudyError, match="--trust-code"):
        search.export(toy.out, toy.folder / "model", format="onnx")
    assert search.export(toy.out, toy.folder / "model", format="onnx", trust_code=True).checked
