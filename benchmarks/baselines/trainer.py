"""A cloze trial with the transformers Trainer: dynamic padding, and the model loaded once a process."""

import copy
from functools import cache
from typing import Any, Self

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from transformers import DataCollatorWithPadding, PrinterCallback, Trainer, TrainingArguments

from benchmarks.baselines.job import Job
from benchmarks.baselines.loop import weighted_f1


class Cloze(nn.Module):
    """The masked-language model, scored on the label words at the mask."""

    def __init__(self, model: Any, mask: int, words: list[list[int]], frozen: bool) -> None:
        super().__init__()
        self.model, self._mask, self._words, self._frozen = model, mask, words, frozen
        if frozen:
            # The decoder is tied to the embeddings, which must stay frozen, so the label words get their own.
            tied = model.get_output_embeddings()
            decoder = nn.Linear(tied.in_features, len(words))
            decoder.weight.data = torch.stack([tied.weight.data[ids].mean(0) for ids in words])
            decoder.bias.data = torch.stack([tied.bias.data[ids].mean() for ids in words])
            model.base_model.requires_grad_(False)
            model.set_output_embeddings(decoder)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self._frozen:
            self.model.base_model.eval()
        return self

    def forward(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor) -> dict[str, Tensor]:
        logits = self.model(input_ids, attention_mask=attention_mask).logits[input_ids == self._mask]
        if not self._frozen:
            logits = torch.stack([logits[:, ids].mean(1) for ids in self._words], 1)
        return {"loss": functional.cross_entropy(logits, labels), "logits": logits}


@cache
def pretrained(folder: str) -> tuple[Any, Any]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return tokenizer, transformers.AutoModelForMaskedLM.from_pretrained(folder, use_kernels=False)


def prepare(job: Job) -> None:
    pretrained(job.encoder)


def training_arguments(job: Job, settings: dict[str, Any], seed: int) -> TrainingArguments:
    """Left to itself, the Trainer would take a GPU even for a job that is on the CPU."""
    frozen, on_gpu = settings["train"] == "head", job.device == "cuda"
    return TrainingArguments(
        output_dir=job.scratch,
        learning_rate=settings["lr" if frozen else "encoder_lr"],
        num_train_epochs=settings["epochs"],
        per_device_train_batch_size=settings["batch_size"],
        per_device_eval_batch_size=32,
        weight_decay=settings["weight_decay"],
        lr_scheduler_type=settings["schedule"],
        warmup_steps=settings["warmup"],
        max_grad_norm=settings["max_grad_norm"],
        train_sampling_strategy="group_by_length" if settings.get("group_by_length") else "random",
        use_cpu=not on_gpu,
        bf16=on_gpu and not frozen,
        dataloader_pin_memory=on_gpu,
        seed=seed,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )


def run_trial(job: Job, settings: dict[str, Any], seed: int, splits: list[str]) -> dict[str, float]:
    """Trains, and gives the weighted F1 on each of these splits."""
    tokenizer, model = pretrained(job.encoder)
    frozen = settings["train"] == "head"

    def rows(split: str) -> list[dict[str, Any]]:
        texts = [settings["template"].format(text=t, mask=tokenizer.mask_token) for t in job.texts[split]]
        pairs = zip(tokenizer(texts)["input_ids"], job.labels[split], strict=True)
        return [{"input_ids": ids, "labels": label} for ids, label in pairs]

    words = tokenizer([f" {word}" for word in job.words], add_special_tokens=False)["input_ids"]
    trainer = Trainer(
        Cloze(copy.deepcopy(model), tokenizer.mask_token_id, words, frozen),
        training_arguments(job, settings, seed),
        data_collator=DataCollatorWithPadding(tokenizer),
        train_dataset=rows("train"),
    )
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    answers = {split: trainer.predict(rows(split)) for split in splits}
    return {
        split: weighted_f1(found.label_ids, torch.from_numpy(found.predictions))
        for split, found in answers.items()
    }
