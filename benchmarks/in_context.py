"""Answers banking77's texts with `in_context`, and with a plain loop that runs the model once for each class.

python -m benchmarks.in_context --data DIR [--texts 2] [--llm NAME]

The loop finds its own examples and writes its own prompts, with transformers alone. Both have one thread,
and neither's time counts loading the models or encoding the training rows.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

import data_prep
import models

LLM, ENCODER = "HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"
SHOTS, EXAMPLES = 5, 20


class PlainLoop:
    """For a model with a chat template, and an encoder that pools by the mean."""

    def __init__(self, llm: str, encoder: str, classes: Sequence[str], examples: int) -> None:
        self.model = transformers.AutoModelForCausalLM.from_pretrained(llm, dtype=torch.float32)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(llm)
        self.encoder = transformers.AutoModel.from_pretrained(encoder)
        self.encoder_tokenizer = transformers.AutoTokenizer.from_pretrained(encoder)
        self.names, self.examples = [name.replace("_", " ") for name in classes], examples

    def fit(self, texts: Sequence[str], labels: Sequence[str]) -> None:
        self.rows = list(zip(texts, labels, strict=True))
        self.vectors = torch.stack([self.vector(text) for text in texts])

    @torch.no_grad()
    def vector(self, text: str) -> torch.Tensor:
        states = self.encoder(**self.encoder_tokenizer(text, return_tensors="pt")).last_hidden_state
        return torch.nn.functional.normalize(states[0].mean(0), dim=0)

    def prompt(self, text: str) -> str:
        messages = []
        for row in (self.vectors @ self.vector(text)).topk(self.examples).indices.flip(0):
            example, label = self.rows[row]
            messages.append({"role": "user", "content": "Text: " + " ".join(example.split())})
            messages.append({"role": "assistant", "content": label.replace("_", " ")})
        messages.append({"role": "user", "content": "Text: " + " ".join(text.split())})
        opening = "\n".join(["Classify the text. Answer with one of these classes:", *self.names])
        messages[0]["content"] = f"{opening}\n\n{messages[0]['content']}"
        return str(self.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True))

    @torch.no_grad()
    def predict_proba(self, texts: Sequence[str]) -> NDArray[np.float64]:
        scores = torch.zeros(len(texts), len(self.names), dtype=torch.float64)
        for row, prompt in enumerate(map(self.prompt, texts)):
            asked = len(self.tokenizer.encode(prompt, add_special_tokens=False))
            for column, name in enumerate(self.names):
                whole = prompt + name + self.tokenizer.eos_token
                ids = self.tokenizer.encode(whole, add_special_tokens=False, return_tensors="pt")
                answer = ids[0, asked:]
                logits = self.model(ids[:, :-1], use_cache=False, logits_to_keep=len(answer)).logits[0]
                scores[row, column] = logits.log_softmax(1).gather(1, answer[:, None]).sum()
        return scores.softmax(1).numpy()


def timed(
    answer: Callable[[Sequence[str]], NDArray[np.float64]], texts: Sequence[str]
) -> tuple[NDArray[np.float64], float]:
    """The probabilities, and the CPU seconds for a text."""
    start = time.process_time()
    return answer(texts), (time.process_time() - start) / len(texts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"), help="holds extra/banking77/")
    parser.add_argument("--texts", type=int, default=2, help="the loop takes minutes for each")
    parser.add_argument("--llm", default=LLM, help="a hub name or a folder")
    options = parser.parse_args()
    torch.set_num_threads(1)
    spec = data_prep.DataSpec(train="train.csv", test="test.csv")
    [data] = data_prep.load(spec, options.data / "extra/banking77")
    labels = models.Labels(data.classes, data.words, data.coarse_classes, data.coarse_words, data.coarse_of)
    random = np.random.default_rng(0)
    of_classes = (np.flatnonzero(data.train.labels == own) for own in range(len(data.classes)))
    shots = np.concatenate([random.permutation(rows)[:SHOTS] for rows in of_classes])
    drawn = random.permutation(len(data.validation))[: 1 + options.texts]
    first, *texts = data.validation.texts.take(drawn).to_pylist()

    settings = {"method": "in_context", "llm": options.llm, "encoder": ENCODER, "examples": EXAMPLES}
    config = models.resolve(settings)
    ours, loop = config.model(config, labels, "cpu"), PlainLoop(options.llm, ENCODER, data.classes, EXAMPLES)
    for model in (ours, loop):
        model.fit(data.train.texts.take(shots).to_pylist(), np.array(data.classes)[data.train.labels[shots]])
    ours.predict_proba([first])  # This loads the model, and reads the opening that all prompts share.
    found, seconds = timed(ours.predict_proba, texts)
    wanted, loop_seconds = timed(loop.predict_proba, texts)
    print(f"prompts: {np.mean([len(own) for own in ours.prompts(texts)]):.0f} tokens on average")
    print(f"episweep: {seconds:.1f} s a text\nthe loop: {loop_seconds:.1f} s a text")
    print(f"speed-up: {loop_seconds / seconds:.0f}")
    print(f"largest difference of a probability: {np.abs(found - wanted).max():.1e}")


if __name__ == "__main__":
    main()
