"""A saved model's folder, and the predictor that reads it."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from scipy import stats

import models
from models.saved.card import model_card
from models.saved.checking import _ADDED_LATER
from models.user_code.source import Source

ABOUT = {"study": "toy", "scores": {"accuracy": 0.123456}}


@pytest.fixture(scope="module")
def trained(configure, task):
    config = configure(method="epinet", epochs=2, eval_indices=20)
    outcome = models.run_trial(config, task, seed=0, device="cpu")
    return config, task.labels, outcome.weights()


@pytest.fixture
def folder(trained, tmp_path):
    models.save_model(tmp_path / "model", *trained, ABOUT)
    return tmp_path / "model"


def test_the_folder_needs_nothing_else_and_holds_no_pickle(encoder, task, tmp_path):
    original = shutil.copytree(encoder(), tmp_path / "original")
    (original / "pytorch_model.bin").write_text("a pickle")
    config = models.resolve({"encoder": str(original), "method": "prompt", "train": "lora", "epochs": 1})
    outcome = models.run_trial(config, task, seed=0, device="cpu")
    models.save_model(tmp_path / "model", config, task.labels, outcome.weights(), ABOUT)
    shutil.rmtree(original)
    moved = (tmp_path / "model").rename(tmp_path / "moved")
    assert {path.suffix for path in moved.rglob("*") if path.is_file()} == {".json", ".md", ".safetensors"}
    predictor = models.load_model(moved, "cpu")
    assert predictor.about == ABOUT
    probabilities = predictor.predict(task.test.texts).probabilities
    np.testing.assert_allclose(probabilities, outcome.predictions.probabilities, atol=1e-5)


def test_a_model_of_bf16_features_predicts_in_float32_on_every_cpu(configure, task, tmp_path, monkeypatch):
    config = configure(feature_precision="bf16")
    outcome = models.run_trial(config, task, seed=0, device="cpu")
    monkeypatch.setattr("models.saved.predictor.does_bf16", lambda _: True)
    found = {}
    for name, each in {"half": config, "full": configure()}.items():
        models.save_model(tmp_path / name, each, task.labels, outcome.weights(), {"scores": {"nll": 1.0}})
        found[name] = models.load_model(tmp_path / name, "cpu").predict(task.test.texts).probabilities
        assert ("in half precision" in (tmp_path / name / "README.md").read_text()) == (name == "half")
    assert np.array_equal(found["half"], found["full"])
    assert 1e-5 < np.abs(found["half"] - outcome.predictions.probabilities).max() < 0.05


def test_uncertainty_splits_into_its_aleatoric_and_epistemic_parts(folder, task):
    answers = models.load_model(folder).predict(task.test.texts)
    np.testing.assert_allclose(answers.total, stats.entropy(answers.probabilities, axis=1), atol=1e-5)
    np.testing.assert_allclose(answers.aleatoric + answers.epistemic, answers.total, atol=1e-5)
    assert (answers.epistemic > 0).all()
    assert np.array_equal(answers.prediction, answers.probabilities.argmax(1))


def test_an_answer_does_not_depend_on_the_other_texts_or_the_call(folder):
    predictor = models.load_model(folder)
    texts = ["so happy", "", "mad " * 5000, "<mask> {text} \ud800", "so happy"]
    together = predictor.predict(texts).probabilities
    alone = [predictor.predict([text]).probabilities[0] for text in texts]
    np.testing.assert_allclose(alone, together, atol=1e-5)
    assert predictor.predict([]).probabilities.shape == (0, 4)


def test_one_text_is_not_taken_for_a_list_of_letters(folder):
    with pytest.raises(models.ModelError, match="list of texts"):
        models.load_model(folder).predict("so happy")


def test_loading_leaves_the_callers_random_numbers_alone(folder):
    state = torch.get_rng_state()
    models.load_model(folder, "cpu").predict(["so happy"])
    assert torch.equal(state, torch.get_rng_state())


def test_saving_replaces_nothing(folder, trained):
    with pytest.raises(FileExistsError):
        models.save_model(folder, *trained, {})
    assert models.load_model(folder).about == ABOUT


def described(**changes):
    return lambda content: json.dumps(json.loads(content) | changes).encode()


def set_to(**changes):
    def damage(content):
        return described(settings=json.loads(content)["settings"] | changes)(content)

    return damage


@pytest.mark.parametrize(
    ("file", "damage", "reason"),
    [
        ("model.json", None, "is not a saved model"),
        ("model.json", lambda content: content[:50], "model.json"),
        ("model.json", described(format=99), "upgrade"),
        ("model.json", described(labels=None), "is damaged"),
        ("model.json", described(settings={"method": "future"}), "which this episweep lacks"),
        ("model.json", described(about=[]), "'about' is not a mapping"),
        ("model.json", described(labels={"names": ["a"]}), "it lacks 'words'"),
        ("model.json", described(method={"module": "os", "class": "system"}), "'os', which is not in"),
        ("model.json", set_to(max_length="long"), "is damaged: max_length"),
        ("model.json", set_to(flavour=1), "'flavour', which this episweep lacks"),
        ("weights.safetensors", None, "cannot be read"),
        ("weights.safetensors", lambda content: content[:-9], "cannot be read"),
        ("weights.safetensors", lambda _: safetensors.torch.save({"x": torch.ones(1)}), "another model"),
        ("encoder/model.safetensors", None, "model.safetensors"),
    ],
)
def test_a_damaged_folder_is_refused_with_the_cause(folder, file, damage, reason):
    path = folder / file
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(models.ModelError, match=reason):
        models.load_model(folder)


def test_each_setting_that_is_missing_is_named_unless_it_is_off(folder):
    content = json.loads((folder / "model.json").read_text())
    settings = content["settings"]
    for name in settings.keys() - {"encoder"}:
        rest = {other: value for other, value in settings.items() if other != name}
        (folder / "model.json").write_text(json.dumps(content | {"settings": rest}))
        if name not in _ADDED_LATER:
            with pytest.raises(models.ModelError, match=f"model.json is damaged: it lacks .*'{name}'"):
                models.load_model(folder)
        else:
            assert len(models.load_model(folder).predict(["so happy"]).prediction) == 1


@pytest.mark.parametrize(
    "name", ["../../escaped.py", "a/../../../escaped.py", "ABSOLUTE", "..\\..\\escaped.py"]
)
def test_no_file_of_a_method_is_written_outside_the_folder(trained, tmp_path, name):
    config, labels, weights = trained
    name = name.replace("ABSOLUTE", str(tmp_path / "escaped.py"))
    config = dataclasses.replace(config, source=Source("mine", "Mine", ((name, "planted"),)))
    with pytest.raises(models.ModelError, match="leads out of its folder"):
        models.save_model(tmp_path / "model", config, labels, weights, {})
    assert not list(tmp_path.parent.glob("escaped.py")) + list(tmp_path.rglob("*escaped.py"))


@pytest.mark.parametrize("train", ["all", "top", "lora"])
def test_a_fine_tuned_models_pretrained_copy_is_not_offered_as_its_encoder(configure, task, tmp_path, train):
    config = configure(method="mlp", train=train, epochs=1)
    outcome = models.run_trial(config, task, seed=0, device="cpu")
    models.save_model(tmp_path / "model", config, task.labels, outcome.weights(), {})
    assert not (tmp_path / "model/encoder").exists()
    assert "not the trained model" in (tmp_path / "model/untuned_encoder/README.md").read_text()
    assert "`untuned_encoder/` holds it as it was before" in (tmp_path / "model/README.md").read_text()
    answers = models.load_model(tmp_path / "model", "cpu").predict(task.test.texts)
    np.testing.assert_allclose(answers.probabilities, outcome.predictions.probabilities, atol=1e-5)


@pytest.mark.parametrize("device", ["card", "cuda:99"])
def test_a_device_that_is_not_there_is_refused(folder, device):
    with pytest.raises(models.ModelError, match=device):
        models.load_model(folder, device)


def test_the_card_has_a_row_for_each_split_and_metric(configure, task):
    card = model_card(configure(), task.labels, {"scores": {"test": {"nll": 0.123456}}})
    assert "| `test nll` | `0.1235` |" in card


def test_the_card_gives_scores_unless_the_model_is_a_refit(trained):
    config, labels, _ = trained
    assert "0.1235" in model_card(config, labels, ABOUT)
    refit = model_card(config, labels, ABOUT | {"scored": False})
    assert "unscored" in refit
    assert "0.1235" not in refit


def test_names_stay_text_in_the_card(trained):
    config, labels, _ = trained
    odd = dataclasses.replace(labels, names=("<b>", "a`b", "c\n# d", "e"))
    card = model_card(config, odd, {"study": "x|y"})
    assert "Classes: `<b>`, `` a`b ``, `c # d`, `e`." in card
    assert "| `study` | `x\\|y` |" in card
