"""Training against torch's own dropout and the transformers Trainer."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import models
from benchmarks.baselines import trainer
from benchmarks.baselines.job import Job
from models.encoders.dropout import Dropout
from tests import tiny


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_drops_each_element_apart_at_its_rate_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    ones = torch.ones(1001, 333, requires_grad=True)
    output = Dropout(rate)(ones)
    assert output.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-4)
    dropped = (output == 0).flatten()[:-1].view(-1, 4).float()
    assert dropped.mean(0).tolist() == pytest.approx([rate] * 4, abs=0.006)
    torch.testing.assert_close(dropped.T.corrcoef(), torch.eye(4), atol=0.015, rtol=0)
    assert torch.equal(torch.autograd.grad(output.sum(), ones)[0], output)
    assert torch.equal(Dropout(rate).eval()(ones), ones)


def test_without_dropout_fine_tuning_gives_what_the_trainer_gives(tmp_path, task, monkeypatch):
    folder = Path(tiny.build_encoder(tmp_path / "encoder"))
    config = json.loads((folder / "config.json").read_text())
    config |= {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0, "tie_word_embeddings": True}
    (folder / "config.json").write_text(json.dumps(config))
    # The Trainer ties the label words' vectors to the inputs', so the texts must not hold them.
    texts = {
        split: [
            " ".join(word for word in text.split() if word not in task.labels.names) for text in rows.texts
        ]
        for split, rows in (("train", task.train), ("test", task.test))
    }
    labels = {"train": task.train.labels, "test": task.test.labels}
    train, test = (models.Rows(texts[split], labels[split]) for split in texts)
    settings = {"method": "prompt", "template": "{text} {mask}", "train": "all", "encoder_lr": 1e-3}
    settings |= {"epochs": 4, "batch_size": len(train.labels), "schedule": "constant", "warmup": 0}
    settings |= {"weight_decay": 0.0, "max_grad_norm": 1.0}

    def ours(**changes):
        config = models.resolve({**settings, "encoder": str(folder), **changes})
        return models.run_trial(config, models.Task(task.labels, train, test, test), seed=0).predictions

    answers, predict = [], transformers.Trainer.predict

    def noting(self, rows):
        answers.append(predict(self, rows))
        return answers[-1]

    monkeypatch.setattr(transformers.Trainer, "predict", noting)
    as_lists = {split: own.tolist() for split, own in labels.items()}
    job = Job(str(folder), list(task.labels.names), texts, as_lists, settings, str(tmp_path))
    trainer.run_trial(job, settings, 0, ["test"])
    theirs = torch.tensor(answers[0].predictions).softmax(1).numpy()
    assert np.abs(ours().probabilities - theirs).max() < 1e-3
    assert np.abs(ours(epochs=3).probabilities - theirs).max() > 1e-2
