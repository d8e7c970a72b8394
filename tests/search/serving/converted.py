"""Trains tiny models, converts them, and uses the result as its card says to."""

import contextlib
import io
import json
import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch

import models
import search
from models.converting.formats import check_convertible
from models.types import Rows
from search.serving.converting import convert
from tests import tiny

TEXTS = [
    "happy",
    "  We feel so glad,\r\nit's 100% sunny! ",
    "@someone: dread... <mask> [MASK] </s> [SEP] <pad> panic?",
    "ca\u0301rd  arrival\x1fΣΟΦΟΣ 天 😀 it",
    "'sweet heart'",
    *("a mad day " * count + "so dear." for count in (2, 3, 4, 5, 6, 7, 8, 9, 70)),
    *tiny.toy_rows(3, seed=9)[0],
]
"""None is among those that the export checks itself on. Some end just at the limit on tokens."""
PAIRS = [*zip(TEXTS, reversed(TEXTS), strict=True), *pairwise(TEXTS[5:15])]
STEPS = {"epochs": 2, "lr": 0.02}
TUNED = {"epochs": 1, "batch_size": 16, "encoder_lr": 0.01}


def card_lines(folder):
    [lines] = re.findall(r"^```python\n(.*?)^```", (folder / "README.md").read_text(), re.M | re.S)
    return lines


def follow_card(folder):
    """The names that the card's lines define, and what they print."""
    names, printed = {}, io.StringIO()
    with contextlib.chdir(folder), contextlib.redirect_stdout(printed):
        exec(card_lines(folder), names)
    return names, printed.getvalue()


def columns(model, texts):
    table = search.predict(model, texts, trust_code=True, on_note=lambda _: None).read_all()
    found = {name: table[name].to_numpy(zero_copy_only=False) for name in table.column_names}
    return found | {"probabilities": np.stack([found[n] for n in found if n.startswith("p_")], 1)}


def build_encoder(folder, family):
    import transformers

    if family in ("electra", "deberta-v2"):
        size = transformers.AutoConfig.from_pretrained(tiny.build_encoder(folder, "bert")).vocab_size
        shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
        shape |= {"vocab_size": size, "initializer_range": 0.2, "pooler_hidden_size": 32}
        if family == "deberta-v2":
            shape |= {"relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"]}
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            built = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(family, **shape))
        built.save_pretrained(folder)
    elif family == "spaces":
        # As ModernBERT's own tokenizer, it has added tokens for runs of spaces.
        content = json.loads((tiny.build_encoder(folder, "modernbert") / "tokenizer.json").read_text())
        number = content["model"]["vocab"].pop("Ġlinking")
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "special"), False)
        content["added_tokens"].append({"id": number, "content": "  ", "normalized": True, **flags})
        (folder / "tokenizer.json").write_text(json.dumps(content))
    elif family in ("dense", "linear", "modes"):
        tiny.build_encoder(folder, "sentence")
        (folder / "sentence_bert_config.json").write_text(json.dumps({"do_lower_case": True}))
        if family == "modes":
            modes = ("cls_token", "max_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken")
            pooling = {f"pooling_mode_{mode}": True for mode in modes} | {"include_prompt": False}
            (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
            paths = ("", "1_Pooling", "2_Normalize")
            (folder / "modules.json").write_text(json.dumps([{"path": path} for path in paths]))
        else:
            tiny.add_dense(folder, np.random.default_rng(0).normal(size=(12, 32)) / 4)
        if family == "linear":
            file = folder / "2_Dense/config.json"
            identity = {"activation_function": "torch.nn.modules.linear.Identity"}
            file.write_text(json.dumps(json.loads(file.read_text()) | identity))
    else:
        tiny.build_encoder(folder, family)
    return folder


def _task(config, labels):
    def rows(own, seed):
        if config.target.has_several:
            texts, named = tiny.rows_of_several(60, seed)
            own = Rows(texts, np.array([[name in each for name in tiny.CUES] for each in named], np.int64))
        if config.is_paired:
            own = Rows([models.pair(text, text[: len(text) // 2]) for text in own.texts], own.labels)
        return own

    task = tiny.toy_task(train=8, others=4)
    return models.Task(labels, rows(task.train, 0), rows(task.validation, 1), pool=rows(task.pool, 2))


class Workshop:
    def __init__(self, folder, encoders):
        self.saved, self.converted, self._encoders = folder / "saved", folder / "converted", encoders

    def configure(self, family, settings):
        return models.resolve({"encoder": self._encoders(family), "max_length": 32, **settings})

    def train(self, family, settings, names=tiny.LABELS.names, **about):
        self.config, labels = self.configure(family, settings), replace(tiny.LABELS, names=names)
        outcome = models.run_trial(self.config, _task(self.config, labels), seed=0, device="cpu")
        about["reading"] = {"is_paired": self.config.is_paired, **about.get("reading", {})}
        models.save_model(self.saved, self.config, labels, outcome.weights(), about)
        self.texts = PAIRS if self.config.is_paired else TEXTS

    def convert(self, kind):
        """Gives what the card's lines define."""
        check_convertible(self.config, kind, len(tiny.CUES))
        self.checked = convert(self.saved, self.config, self.converted, kind, [])
        names, self.printed = follow_card(self.converted)
        return names
