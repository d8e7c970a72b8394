"""A RoBERTa cloze trial as a careful user would write it, in bf16: the whole model, or peft's LoRA.

A process tokenises its texts and builds its model once, and resets that model between trials. Only the label
words are scored, and only at the mask. AdamW is the fused one. Three drivers take the steps: a plain loop,
that loop replayed from CUDA graphs, and the transformers Trainer.
"""

import copy
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.baselines.job import Job
from benchmarks.baselines.loop import rate_share, weighted_f1

_SCORED_AT_ONCE = 256
_UNSEEN = -1e4
"""Added to the attention scores of padding."""


@cache
def pretrained(folder: str, device: str) -> tuple[Any, Any]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    # The library would otherwise look for kernels on the hub, and the check has no network.
    model = transformers.AutoModelForMaskedLM.from_pretrained(folder, use_kernels=False)
    return tokenizer, model.to(device)


def label_head(job: Job) -> nn.Module:
    """A copy of the masked-language head, cut down to the label words."""
    tokenizer, model = pretrained(job.encoder, job.device)
    words = tokenizer([f" {word}" for word in job.words], add_special_tokens=False)["input_ids"]
    head = model.lm_head
    decoder = nn.Linear(head.decoder.in_features, len(words), device=job.device)
    decoder.weight.data = torch.stack([head.decoder.weight.data[ids].mean(0) for ids in words])
    decoder.bias.data = torch.stack([head.decoder.bias.data[ids].mean() for ids in words])
    return nn.Sequential(copy.deepcopy(head.dense), nn.GELU(), copy.deepcopy(head.layer_norm), decoder)


class Network(nn.Module):
    """Its pass never waits for the device, so a CUDA graph can hold it."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        tokenizer, model = pretrained(job.encoder, job.device)
        self._pad, self._mask = tokenizer.pad_token_id, tokenizer.mask_token_id
        self.encoder, self.head = copy.deepcopy(model.base_model), label_head(job)
        if job.settings["train"] == "lora":
            import peft

            rank, alpha = job.settings["lora_rank"], job.settings["lora_alpha"]
            adapters = peft.LoraConfig(r=rank, lora_alpha=alpha, target_modules=["query", "value"])
            peft.inject_adapter_in_model(adapters, self.encoder)

    def forward(self, input_ids: Tensor, labels: Tensor | None = None) -> dict[str, Tensor]:
        (texts, width), device = input_ids.shape, input_ids.device
        # Given fewer than four dimensions, the library reads the mask on the host to see if it is needed.
        bias = torch.zeros_like(input_ids, dtype=torch.bfloat16).masked_fill_(input_ids == self._pad, _UNSEEN)
        bias = bias[:, None, None].expand(texts, 1, width, width)
        places = (input_ids == self._mask).int().argmax(1)
        # A graph must record the weights' casts, which autocast's cache would hide.
        with torch.autocast(device.type, torch.bfloat16, cache_enabled=False):
            states = self.encoder(input_ids, attention_mask=bias).last_hidden_state
            logits = self.head(states[torch.arange(texts, device=device), places]).float()
        if labels is None:
            return {"logits": logits}
        return {"loss": functional.cross_entropy(logits, labels), "logits": logits}


class Loop:
    """Trains on the job's training rows, and scores its validation rows."""

    _width_step = 1
    """A batch is padded to a multiple of this."""
    _capturable = False

    def __init__(self, job: Job) -> None:
        self._job, self._settings = job, job.settings
        tokenizer, _ = pretrained(job.encoder, job.device)
        self._pad = tokenizer.pad_token_id

        def tokens(split: str) -> list[list[int]]:
            template, mask = job.settings["template"], tokenizer.mask_token
            return tokenizer([template.format(text=t, mask=mask) for t in job.texts[split]])["input_ids"]

        self._train, self._scored = tokens("train"), tokens("validation")
        self.network = Network(job)
        self._start = copy.deepcopy(self.network.state_dict())
        self._learning = [p for p in self.network.parameters() if p.requires_grad]
        # A graph reads a rate that is a tensor anew at each replay.
        rate = torch.tensor(job.settings["encoder_lr"], device=job.device)
        self.optimizer = torch.optim.AdamW(
            self._learning,
            rate,
            weight_decay=job.settings["weight_decay"],
            fused=True,
            capturable=self._capturable,
        )

    def warm_up(self, seed: int) -> None:
        self.run_trial(seed, epochs=1)

    def run_trial(self, seed: int, epochs: int | None = None) -> float:
        """Gives the weighted F1. All is reset in place, since graphs hold the tensors' addresses."""
        torch.manual_seed(seed)
        self.network.load_state_dict(self._start)
        for state in self.optimizer.state.values():
            for tensor in state.values():
                tensor.zero_()
        self.network.train()
        self._fit(seed, epochs or self._settings["epochs"])
        return weighted_f1(self._job.labels["validation"], self.logits())

    @torch.no_grad()
    def logits(self) -> Tensor:
        """Of the validation rows, which are batched by their length."""
        self.network.eval()
        order, found = np.argsort([len(text) for text in self._scored]), []
        for start in range(0, len(order), _SCORED_AT_ONCE):
            ids = self._padded([self._scored[row] for row in order[start : start + _SCORED_AT_ONCE]])
            found.append(self.network(ids.to(self._job.device))["logits"])
        return torch.cat(found).cpu()[np.argsort(order)]

    def _fit(self, seed: int, epochs: int) -> None:
        generator, device = torch.Generator().manual_seed(seed), self._job.device
        orders = (torch.randperm(len(self._train), generator=generator) for _ in range(epochs))
        batches = [rows for order in orders for rows in order.split(self._settings["batch_size"])]
        labels = torch.tensor(self._job.labels["train"])
        for step, rows in enumerate(batches):
            share = rate_share(step, len(batches), self._settings["warmup"])
            self.optimizer.param_groups[0]["lr"].fill_(share * self._settings["encoder_lr"])
            ids = self._padded([self._train[row] for row in rows.tolist()], self._width_step)
            self._step(ids.to(device, non_blocking=True), labels[rows].to(device, non_blocking=True))

    def _step(self, ids: Tensor, labels: Tensor) -> None:
        self.optimizer.zero_grad()
        self.network(ids, labels)["loss"].backward()
        nn.utils.clip_grad_norm_(self._learning, self._settings["max_grad_norm"])
        self.optimizer.step()

    def _padded(self, texts: Sequence[list[int]], step: int = 1) -> Tensor:
        width = step * math.ceil(max(len(text) for text in texts) / step)
        return torch.tensor([text + [self._pad] * (width - len(text)) for text in texts])


class GraphedLoop(Loop):
    """Each shape of batch has a CUDA graph of the whole step, recorded when that shape first comes."""

    _width_step = 16
    _capturable = True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}

    def warm_up(self, seed: int) -> None:
        """The whole trial, so that no graph is left to record while it is timed."""
        self.run_trial(seed)

    def _step(self, ids: Tensor, labels: Tensor) -> None:
        if ids.shape in self._graphs:
            graph, recorded_ids, recorded_labels = self._graphs[ids.shape]
            recorded_ids.copy_(ids)
            recorded_labels.copy_(labels)
            graph.replay()
            return
        # Recording computes nothing. The step itself is taken first, on another stream, as torch asks.
        main, other = torch.cuda.current_stream(), torch.cuda.Stream()
        other.wait_stream(main)
        with torch.cuda.stream(other):
            super()._step(ids, labels)
        main.wait_stream(other)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            super()._step(ids, labels)
        self._graphs[ids.shape] = graph, ids, labels


class WithTrainer(Loop):
    """The Trainer takes the steps, with an optimiser of its own."""

    def _fit(self, seed: int, epochs: int) -> None:
        # The Trainer needs the library accelerate, which the loops do not.
        from benchmarks.baselines.trainer import training_arguments

        def collate(rows: Sequence[tuple[list[int], int]]) -> dict[str, Tensor]:
            texts, labels = zip(*rows, strict=True)
            return {"input_ids": self._padded(texts), "labels": torch.tensor(labels)}

        arguments = training_arguments(self._job, self._settings | {"epochs": epochs}, seed)
        arguments.remove_unused_columns = False
        rows = list(zip(self._train, self._job.labels["train"], strict=True))
        trainer = transformers.Trainer(self.network, arguments, data_collator=collate, train_dataset=rows)
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
        # Under bf16 it wraps the pass, and each further trial would wrap it again.
        vars(self.network).pop("forward", None)
