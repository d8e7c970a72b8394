"""The estimate of a trial's memory, against what a step on a GPU keeps for its backward pass."""

import numpy as np
import pytest
import torch

import models
from search.planning.memory import trial_memory
from tests import tiny


@pytest.mark.parametrize(("words", "precision"), [(15, "bf16"), (31, "fp32"), (63, "bf16")])
def test_it_covers_the_fillers_and_dropout_masks_of_fused_adapters(encoder, second, words, precision):
    def config(batch_size):
        settings = {"method": "mlp", "pooling": "first", "train": "lora", "precision": precision, "epochs": 1}
        return models.resolve({"encoder": encoder(layers=4), "batch_size": batch_size, **settings})

    texts = [" ".join([tiny.LABELS.names[0]] * words)] * 16

    def kept(rows):
        storages = {}

        def note(tensor):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
            return tensor

        nothing = models.Rows([], np.empty(0, np.int64))
        task = models.Task(tiny.LABELS, models.Rows(texts[:rows], np.arange(rows) % 2), nothing)
        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            outcomes = models.run_trials(
                [models.TrialSpec(config(rows), task, n) for n in (0, 1)], device="gpu"
            )
        assert outcomes[0].fused == 2
        return sum(storage.nbytes() for storage in storages.values()) / 2

    def estimated(rows):
        return trial_memory(config(rows), 2, 0, 0, words).each

    assert 1 <= (estimated(16) - estimated(4)) / (kept(16) - kept(4)) < 4
