"""A user's own method, starting from the example in the docs."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import models
from search.planning.memory import trial_memory
from search.planning.work import work_of_a_head
from tests.manual.pages import text_of

PAGE = text_of("docs/own-code.md#A head")
BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL))
NAME = "./head.py:Prototypes"


@pytest.fixture
def own(encoder, tmp_path):
    """Writes the example, with one piece of it replaced, and resolves settings against it."""

    def resolve(old="", new="", **settings):
        assert old in BLOCKS["python"]
        (tmp_path / "head.py").write_text(BLOCKS["python"].replace(old, new))
        return models.resolve({"encoder": encoder(), "method": NAME, **settings}, base=tmp_path)

    return resolve


def test_the_example_in_the_docs_runs_as_written(encoder, tmp_path):
    (tmp_path / "head.py").write_text(BLOCKS["python"])
    (tmp_path / "study.yaml").write_text(BLOCKS["yaml"])
    program, *arguments = BLOCKS["sh"].split()
    command = [Path(sys.executable).with_name(program), *arguments, "--workers", "0"]
    done = subprocess.run(
        [*command, "--set", f"fixed.encoder={encoder()}"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "Prototypes" in done.stdout
    trials = pq.read_table(tmp_path / "out" / "trials.parquet").to_pylist()
    final = [trial for trial in trials if trial["stage"] == "final"]
    assert (len(trials), len(final)) == (2 * 4 + 3 * 3, 3 * 3)
    assert len({trial["test_nll"] for trial in final}) == len(final)


def test_it_learns_and_its_term_has_a_curve_that_without_drops(own, task, device):
    kept, dropped = (
        models.run_trial(own(without=without, epochs=30, batch_size=16), task, seed=0, device=device)
        for without in ([], ["spread"])
    )
    assert kept.test["accuracy"] > 0.5
    assert "loss_spread" in kept.curves[0]
    assert "loss_spread" not in dropped.curves[0]
    assert kept.test != dropped.test


def test_editing_it_or_a_module_that_it_imports_changes_its_identity(own, tmp_path):
    assert own().identity == own().identity != own("0.02", "0.005").identity
    identities = []
    for text in ("SCALE = 1", "SCALE = 22"):
        (tmp_path / "neighbour.py").write_text(text)
        identities.append(own("import torch\n", "import torch, neighbour\n").identity)
    assert identities[0] != identities[1]


@pytest.mark.parametrize(
    ("name", "line"),
    [("helper.py", "from helper import SCALE"), ("kit/inner.py", "from kit.inner import SCALE")],
)
def test_a_neighbour_can_be_imported_inside_forward_by_two_versions_at_once(own, task, tmp_path, name, line):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    configs = []
    for scale in ("0", "10"):
        (tmp_path / name).write_text(f"SCALE = {scale}")
        configs.append(
            own("return Output(cosines", f"{line}\n        return Output(SCALE * cosines", epochs=1)
        )
    (tmp_path / name).unlink()
    losses = [models.run_trial(config, task, seed=0, device="cpu").test["nll"] for config in configs * 2]
    assert losses[0] == losses[2] == pytest.approx(np.log(4))
    assert losses[1] == losses[3] != pytest.approx(np.log(4))
    assert not {"helper", "kit"} & sys.modules.keys()


def test_the_names_of_built_in_terms_and_sizes_may_mean_anything(encoder, task, tmp_path):
    names = ("directions", "hidden_size", "members", "index_size", "eval_indices")
    settings = "".join(f'Setting("{name}", "many"), ' for name in names)
    for declared in ("", settings):
        source = BLOCKS["python"].replace("spread", "orth").replace("settings = (", f"settings = ({declared}")
        (tmp_path / "head.py").write_text(source)
        config = models.resolve({"encoder": encoder(), "method": NAME, "epochs": 1}, base=tmp_path)
        assert work_of_a_head(config, 100, 100, 0, 20, 4).flops > 0
        assert trial_memory(config, 4, 100, 100, 20).each > 0
        assert "loss_orth" in models.run_trial(config, task, seed=0, device="cpu").curves[0]


def test_it_may_live_in_a_package(encoder, task, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "__init__.py").write_text("from .heads import Prototypes")
    (tmp_path / "mine" / "heads.py").write_text(BLOCKS["python"])
    config = models.resolve({"encoder": encoder(), "method": "mine:Prototypes", "epochs": 1}, base=tmp_path)
    assert models.run_trial(config, task, seed=0, device="cpu").epochs_run == 1
    assert "mine" not in sys.modules


def test_its_saved_model_holds_the_source_and_runs_it_only_when_trusted(own, task, device, tmp_path):
    config = own(epochs=2, train="top")
    outcome = models.run_trial(config, task, seed=0, device=device)
    (tmp_path / "head.py").unlink()
    models.save_model(tmp_path / "model", config, task.labels, outcome.weights(), {})
    with pytest.raises(models.ModelError, match="--trust-code"):
        models.load_model(tmp_path / "model")
    answers = models.load_model(tmp_path / "model", device, trust_code=True).predict(task.test.texts)
    np.testing.assert_allclose(answers.probabilities, outcome.predictions.probabilities, atol=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("(Head):", "(Head)", "head.py, line 8"),
        ("import torch\n", "import no_such_library\n", "no_such_library"),
        ("class Prototypes", "class Other", "no class or function 'Prototypes'"),
        ("(Head):", "(nn.Module):", "subclass of episweep.Head"),
        ('"temperature"', '"epochs"', "whose name is taken"),
        ('{"lr"', '{"lrr"', "did you mean 'lr'"),
        ('{"spread":', '{"spred":', "a scalar for its term 'spread'"),
        ("Output(cosines", "Output(cosines.T", "must return models.Output"),
    ],
)
def test_a_mistake_in_it_is_named(own, task, old, new, reason):
    with pytest.raises(models.ModelError, match=re.escape(reason)):
        models.run_trial(own(old, new), task, seed=0, device="cpu")


def test_a_saved_head_keeps_a_setting_whose_name_became_a_shared_one(own, task, tmp_path):
    config, folder = own(epochs=1), tmp_path / "model"
    outcome = models.run_trial(config, task, seed=0, device="cpu")
    models.save_model(folder, config, task.labels, outcome.weights(), {})
    source, description = folder / "method" / "episweep_user_method.py", folder / "model.json"
    declared = 'Setting("prefix", "so "), Setting("temperature"'
    source.write_text(source.read_text().replace('Setting("temperature"', declared))
    description.write_text(description.read_text().replace('"prefix": ""', '"prefix": "happy "'))
    model = models.load_model(folder, "cpu", trust_code=True)
    assert model.config.values["prefix"] == "happy "
    found = model.predict(task.test.texts).probabilities
    np.testing.assert_allclose(found, outcome.predictions.probabilities, atol=1e-5)


@pytest.mark.both_devices
def test_it_can_replace_the_main_loss(own, task, device, tmp_path):
    def replacing(loss, **settings):
        code = BLOCKS["python"].replace('("spread",)', '("spread", "classification")')
        return own(
            BLOCKS["python"], code.replace('{"spread":', f'{{"classification": {loss}, "spread":'), **settings
        )

    plain = models.run_trial(own(epochs=3), task, seed=0, device=device)
    same = replacing("functional.cross_entropy(output.logits[0], labels)", epochs=3, label_smoothing=0.5)
    assert "label_smoothing" not in same.values
    outcomes = models.run_trials([models.TrialSpec(same, task, seed) for seed in (0, 1)], device=device)
    assert (outcomes[0].fused, outcomes[0].curves[-1]) == (2, pytest.approx(plain.curves[-1], abs=1e-4))
    idle = models.run_trial(replacing("0 * output.logits.sum()", epochs=3), task, seed=0, device=device)
    assert idle.curves[-1]["loss_classification"] == 0
    assert idle.test["accuracy"] < 0.6 < plain.test["accuracy"]
