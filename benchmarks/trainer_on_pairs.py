"""Fine-tunes DistilBERT on SICK's pairs with dropout off, in episweep and in the transformers Trainer.

python -m benchmarks.trainer_on_pairs --data DIR [--rows 640] [--numbers]

Both start from the same head and take the same batches, so they should differ only by rounding.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

import data_prep
import models
from models.streams import Stream
from models.train.member import Member, Stage
from models.types import PAIR_JOINER

ENCODER = "distilbert/distilbert-base-uncased"
BATCH, MAX_LENGTH = 16, 40
"""So short that some pairs are cut."""


def both(
    folder: str, task: models.Task, rate: float, epochs: int, scratch: Path
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Our probabilities or numbers on the test rows, and the Trainer's. It gets numbers in standard units."""
    train_labels, are_numbers = task.train.labels, task.train.labels.dtype.kind == "f"
    mean, deviation = (train_labels.mean(), train_labels.std()) if are_numbers else (0, 1)
    cpu, size = torch.device("cpu"), transformers.AutoConfig.from_pretrained(folder).dim
    settings = {"encoder": folder, "data.pair": True, "method": "mlp", "hidden_size": size, "train": "all"}
    settings |= {"epochs": epochs, "batch_size": BATCH, "max_length": MAX_LENGTH, "score_epochs": False}
    settings["data.number"] = are_numbers
    config = models.resolve(settings | {"lr": rate, "encoder_lr": rate, "warmup": 0, "weight_decay": 0})
    head = Member(models.TrialSpec(config, task, 0), cpu, {}).model.head
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        folder, num_labels=len(task.labels.names), seq_classif_dropout=0
    )
    model.pre_classifier, model.classifier = head.hidden, head.output
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def examples(rows: models.Rows) -> list[dict[str, object]]:
        options = {"truncation": True, "max_length": MAX_LENGTH, "return_token_type_ids": False}
        pairs = (tokenizer(*text.split(PAIR_JOINER), **options) for text in rows.texts)
        labels = (rows.labels - mean) / deviation if are_numbers else rows.labels
        return [{**pair, "labels": label} for pair, label in zip(pairs, labels.tolist(), strict=True)]

    train = examples(task.train)
    orders = (
        Stream(cpu, 0, Stage.EPOCHS, 1 + epoch).numbers.permutation(len(train)) for epoch in range(epochs)
    )
    arguments = transformers.TrainingArguments(
        str(scratch),
        per_device_train_batch_size=BATCH,
        learning_rate=rate,
        num_train_epochs=1,
        train_sampling_strategy="sequential",
        save_strategy="no",
        use_cpu=True,
        disable_tqdm=True,
    )
    batches = [train[row] for order in orders for row in order]
    trainer = transformers.Trainer(model, arguments, train_dataset=batches, processing_class=tokenizer)
    trainer.train()
    outputs = trainer.predict(examples(task.test)).predictions
    ours = models.run_trial(config, task, seed=0).predictions
    if are_numbers:
        return ours.prediction, mean + deviation * outputs[:, 0]
    return ours.probabilities, torch.tensor(outputs).softmax(1).numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"), help="holds extra/sick/")
    parser.add_argument("--rows", type=int, default=640, help=f"to train on, a multiple of {BATCH}")
    parser.add_argument("--numbers", action="store_true", help="predict relatedness, and not entailment")
    options = parser.parse_args()
    files = {"train": "SICK_train.txt", "validation": "SICK_trial.txt"}
    label, target = ("relatedness_score", "number") if options.numbers else ("entailment_judgment", None)
    spec = data_prep.DataSpec(**files, pair=("sentence_A", "sentence_B"), label=label, target=target)
    [sick] = data_prep.load(spec, options.data / "extra/sick")
    drawn = np.random.default_rng(0).permutation(len(sick.train))[: options.rows]
    train = models.Rows(sick.train.texts.take(drawn).to_pylist(), sick.train.labels[drawn])
    held_out = models.Rows(sick.validation.texts.to_pylist(), sick.validation.labels)
    labels = models.Labels(sick.classes, sick.words, sick.coarse_classes, sick.coarse_words, sick.coarse_of)
    task = models.Task(labels, train, models.Rows([], np.empty(0, np.int64)), held_out)
    with tempfile.TemporaryDirectory() as folder:
        transformers.AutoModel.from_pretrained(ENCODER, dropout=0, attention_dropout=0).save_pretrained(
            folder
        )
        transformers.AutoTokenizer.from_pretrained(ENCODER).save_pretrained(folder)
        ours, theirs = both(folder, task, 5e-5, 1, Path(folder, "scratch"))
    for name, found in (("episweep", ours), ("Trainer", theirs)):
        if options.numbers:
            print(f"{name}: Pearson's r {np.corrcoef(found, held_out.labels)[0, 1]:.3f}")
        else:
            print(f"{name}: accuracy {(found.argmax(1) == held_out.labels).mean():.3f}")
    print(f"largest difference of an answer: {np.abs(ours - theirs).max():.1e}")


if __name__ == "__main__":
    main()
