"""The scripts that the benchmarks time against do the work that episweep does."""

import math
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import torch
from sklearn.metrics import f1_score

import models
from benchmarks import stand_ins
from benchmarks.baselines import cloze, mlp, tara_tml, trainer
from benchmarks.baselines.loop import weighted_f1
from benchmarks.gpu_check.rivals import ALL, LORA
from benchmarks.materials import Materials
from benchmarks.sweeps import SHARED


def test_their_score_is_scikit_learns():
    labels, logits = (
        [0, 0, 0, 1, 1, 3, 3, 3, 3],
        torch.randn(9, 5, generator=torch.Generator().manual_seed(0)),
    )
    assert weighted_f1(labels, logits) == pytest.approx(
        f1_score(labels, logits.argmax(1), average="weighted")
    )


@pytest.fixture(scope="module")
def materials(tmp_path_factory):
    folder = tmp_path_factory.mktemp("roberta")
    made = Materials(str(folder), "cpu", True, tmp_path_factory.mktemp("scratch"))
    made.task = stand_ins.made_up_task(2)
    stand_ins.save_tokenizer(folder, made.task)
    stand_ins.save_random_roberta(folder, stand_ins.NARROW | {"num_hidden_layers": 2})
    return made


def work_of(optimizers):
    # Only a parameter that got a gradient has a state.
    states = [item for optimizer in optimizers for item in optimizer.state.items()]
    return {"weights": sum(p.numel() for p, _ in states), "steps": {int(s["step"]) for _, s in states}}


def our_work(materials, config):
    """Of two epochs. What learns is what a longer training changes."""
    ours, longer = (
        safetensors.numpy.load(models.run_trial(each, materials.task, seed=0).weights())
        for each in (config, models.revise(config, {"epochs": 3}))
    )
    learned = sum(tensor.size for name, tensor in ours.items() if not np.array_equal(tensor, longer[name]))
    return {"weights": learned, "steps": {2 * math.ceil(12 / config.values["batch_size"])}}


@pytest.mark.parametrize(
    ("script", "settings"),
    [
        (mlp, {"method": "mlp"}),
        (tara_tml, {"method": "tara_tml", "directions": 8}),
    ],
)
def test_they_take_as_many_steps_on_as_many_weights(materials, monkeypatch, script, settings):
    config, train, seen = materials.config(SHARED | settings | {"epochs": 2}), script.train, {}

    def watched(loss_of, optimizers, *others):
        train(loss_of, optimizers, *others)
        seen.update(work_of(optimizers))

    monkeypatch.setattr(script, "train", watched)
    if config.recipes:
        materials.precompute(config.values)
    script.run_trial(materials.job(config.values), dict(config.values), 0, ["validation"])
    assert seen == our_work(materials, config)


def test_the_careful_loop_takes_as_many_steps_on_as_many_adapter_weights(materials):
    config = materials.config(LORA.settings | {"epochs": 2, "precision": "fp32"})
    script = cloze.Loop(materials.job(config.values))
    script.warm_up(0)
    script.run_trial(0)
    assert work_of([script.optimizer]) == our_work(materials, config)


@pytest.mark.parametrize("driver", [cloze.Loop, cloze.WithTrainer])
def test_a_rivals_trial_learns_and_owes_nothing_to_the_one_before(materials, driver):
    script = driver(materials.job(ALL.settings | {"encoder_lr": 1e-3}))
    untrained, trained = script.logits(), []
    for seed in (0, 1, 0):
        script.run_trial(seed)
        trained.append(script.logits())
    assert torch.equal(trained[0], trained[2])
    assert not torch.equal(trained[0], trained[1])
    assert not torch.equal(trained[0], untrained)


def test_the_rivals_network_gives_the_masked_language_models_scores_in_the_rows_order(materials):
    job = materials.job(ALL.settings)
    tokenizer, model = cloze.pretrained(job.encoder, "cpu")
    words = [tokenizer.encode(f" {word}", add_special_tokens=False)[0] for word in job.words]
    texts = [job.settings["template"].format(text=text, mask="<mask>") for text in job.texts["validation"]]
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        expected = model(**batch).logits[batch["input_ids"] == tokenizer.mask_token_id][:, words]
    # bf16 keeps 8 bits, and these scores are below 1.
    torch.testing.assert_close(cloze.Loop(job).logits(), expected, atol=2**-7, rtol=0)


def test_the_trainer_stays_on_the_cpu_in_fp32_for_a_job_that_is_there(materials, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    arguments = trainer.training_arguments(materials.job(ALL.settings), ALL.settings, 0)
    assert (arguments.device.type, arguments.bf16) == ("cpu", False)


@pytest.mark.parametrize("contest", [ALL, LORA], ids=["all", "lora"])
def test_a_step_of_the_loop_never_waits_for_the_device_so_a_graph_can_record_it(materials, second, contest):
    script = cloze.Loop(replace(materials.job(contest.settings), device="gpu"))
    script.warm_up(0)

    def counted(epochs):
        with second.counting() as count:
            script.run_trial(0, epochs)
        return count

    short, long = counted(1), counted(2)
    assert long.launches > short.launches
    assert long.waited_at == short.waited_at
