"""Prints docs/settings.md from the declarations: `python -m tests.models.reference > docs/settings.md`."""

import json
from collections import defaultdict

import models
from models.settings.common import COMMON

INTRODUCTION = """\
# Settings

<!-- Generated: python -m tests.models.reference > docs/settings.md -->

This page lists every setting (hyperparameter) with its default. [Methods](methods.md) explains what they
control, and [the study file](study-file.md) how to write a study. Any setting can go under `fixed`, `compare`
or `tune`:

```yaml
data: {preset: demo}
fixed: {encoder: distilbert/distilroberta-base, method: mlp}
compare:
  train: [head, lora]
  lora_rank: [4, 16]
tune:
  lr: {low: 1e-4, high: 1e-2, log: true}
```

This study has three [cells](first-study.md#terms), not four, because `lora_rank` is read only when `train` is
`lora`. A setting that a trial does not read adds no cell, and does not change the trial's id. `episweep plan`
lists the settings that each cell reads.

The tables use these phrases:

| phrase | meaning |
| --- | --- |
| the method learns | It uses training labels. Every method does, but for `zero_shot`, and `in_context` \
with `examples: 0`. |
| training takes steps | It uses gradient descent. `probe`, `blend` and `prototype` on a frozen encoder are \
solved exactly instead. |
| the encoder runs in training | `train` is not `head`, or the prompt is `soft` or `p_tuning`. Otherwise the \
encoder is frozen, and its embeddings are cached. |
| the encoder learns by contrast | The method is `contrastive`, or is on top of it. |
| a cloze method | It scores label words at a prompt's mask, with the masked language model (MLM) head. |
| a mask is read | The method is a cloze method, or the pooling is `mask`. |
| an epistemic method | `epinet`, `ensemble` or `dropout`. |

## Rows

| setting | default | values | meaning |
| --- | --- | --- | --- |
| `shots` | `all` | a whole number, `all` | The number of training examples for each class. |
| `validation` | `shots` | `shots`, `full`, a whole number | The size of the validation set: `shots` \
examples for each class, the whole validation split, or this many rows in all. |
"""
COLUMNS = ("setting", "default", "values", "meaning", "read when")


def code(value):
    return f"`{value if isinstance(value, str) else json.dumps(value)}`".replace("e-0", "e-")


def table(columns, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in (columns, ["---"] * len(columns), *rows))


def describe(setting):
    usual = '`""`' if setting.default == "" else code(setting.default)
    defaults = [usual, *(f"{code(value)} if {case.text}" for case, value in setting.unless)]
    if isinstance(setting.default, bool):
        values = "`true`, `false`"
    elif isinstance(setting.default, int | float):
        values = setting.allowed
    elif setting.name == "max_length":
        values = "`auto`, a whole number from 3"
    else:
        values = ", ".join(map(code, setting.choices))
    return code(setting.name), "; ".join(defaults), values, setting.help, getattr(setting.when, "text", "")


def page():
    methods, readers = [], defaultdict(list)
    for method in models.METHODS.values():
        defaults = ", ".join(f"{code(name)}: {code(value)}" for name, value in method.defaults.items())
        methods.append((code(method.name), method.summary, ", ".join(map(code, method.terms)), defaults))
        for setting in method.own_settings:
            readers[describe(setting)].append(code(method.name))
    groups = defaultdict(list)
    for row, names in readers.items():
        groups[", ".join(names)].append(row)
    cloze = ", ".join(code(method.name) for method in models.METHODS.values() if method.cloze)
    parts = [
        INTRODUCTION,
        "## Methods\n",
        table(("method", "what it is", "loss terms", "its own defaults"), methods),
        f"The cloze methods are {cloze}. Training by gradient descent adds the loss term `l2`.\n",
        "## Shared settings\n",
        table(COLUMNS, map(describe, COMMON)),
        "## Settings of particular methods\n",
        *(f"### {names}\n\n{table(COLUMNS, rows)}" for names, rows in groups.items()),
    ]
    return "\n".join(parts)


if __name__ == "__main__":
    print(page(), end="")
