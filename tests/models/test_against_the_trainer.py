"""With dropout off and one batch an epoch, fused trials give what the transformers Trainer gives."""

import peft
import pytest
import torch
import transformers

import models
from benchmarks.baselines.job import Job
from benchmarks.baselines.trainer import Cloze, training_arguments
from models.train.member import Member

pytestmark = pytest.mark.both_devices

RATES = (1e-3, 3e-3)
SETTINGS = {"method": "prompt", "template": "{text} {mask}", "lm_head": "all"}
SETTINGS |= {"epochs": 4, "batch_size": 48, "schedule": "linear", "warmup": 0, "weight_decay": 0.0}
SETTINGS |= {"max_grad_norm": 1.0, "top_layers": 1, "lora_rank": 4, "lora_alpha": 8}


@pytest.fixture(autouse=True)
def without_emptying_caches(monkeypatch):
    """The Trainer stays on the CPU, but would empty the cache of the tests' second device, which has none."""
    monkeypatch.setattr("accelerate.utils.memory.clear_device_cache", lambda **_: None)


def library_model(folder, trial, settings):
    """The same start, and the same parts learn."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    words = tokenizer([f" {name}" for name in trial.task.labels.names], add_special_tokens=False).input_ids
    model = transformers.AutoModelForMaskedLM.from_pretrained(folder)
    cloze, body = Cloze(model, tokenizer.mask_token_id, words, frozen=True), model.base_model
    if settings["train"] == "lora":
        targets = ["q", "v"] if model.config.model_type == "mpnet" else ["query", "value"]
        peft.inject_adapter_in_model(peft.LoraConfig(r=4, lora_alpha=8, target_modules=targets), body)
        starts = Member(trial, torch.device("cpu"), {}).model.learned.values()
        for parameter, start in zip((p for p in body.parameters() if p.requires_grad), starts, strict=True):
            parameter.data = start
    elif settings["train"] != "head":
        (body.encoder.layer[-1] if settings["train"] == "top" else body).requires_grad_()
    return tokenizer, cloze


def by_the_trainer(folder, trial, settings, scratch):
    tokenizer, model = library_model(folder, trial, settings)

    def rows(own):
        ids = tokenizer([f"{text} {tokenizer.mask_token}" for text in own.texts]).input_ids
        return [
            {"input_ids": one, "labels": label} for one, label in zip(ids, own.labels.tolist(), strict=True)
        ]

    arguments = training_arguments(Job(folder, [], {}, {}, settings, str(scratch)), settings, 0)
    collator = transformers.DataCollatorWithPadding(tokenizer)
    trainer = transformers.Trainer(model, arguments, collator, train_dataset=rows(trial.task.train))
    trainer.train()
    return torch.tensor(trainer.predict(rows(trial.task.test)).predictions).softmax(1).numpy()


@pytest.mark.parametrize("micro_batch_size", [0, 20])
@pytest.mark.parametrize("train", ["head", "top", "lora", "all"])
@pytest.mark.parametrize("family", ["roberta", "mpnet"])
def test_each_fused_trial_gives_what_the_trainer_gives(
    encoder, task, device, tmp_path, family, train, micro_batch_size
):
    folder = encoder(family, dropout=0)
    every = [{**SETTINGS, "train": train, "lr": rate, "encoder_lr": rate} for rate in RATES]
    configs = [
        models.resolve({**own, "encoder": folder, "micro_batch_size": micro_batch_size}) for own in every
    ]
    trials = [models.TrialSpec(config, task, seed) for seed, config in enumerate(configs)]
    outcomes = models.run_trials(trials, device=device)
    expected = [by_the_trainer(folder, *own, tmp_path) for own in zip(trials, every, strict=True)]
    assert abs(expected[0] - expected[1]).max() > 1e-2
    for outcome, theirs in zip(outcomes, expected, strict=True):
        assert outcome.fused == len(RATES)
        # Both sides are fp32, where rounding gives about 1e-6.
        assert abs(outcome.predictions.probabilities - theirs).max() < 1e-4
