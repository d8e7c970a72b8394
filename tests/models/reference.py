"""Prints docs/settings.md from the declarations: `python -m tests.models.reference > docs/settings.md`."""

import json
from collections import defaultdict

import models
from models.settings.common import COMMON

INTRODUCTION = """\
# Settings

<!-- Generated: python -m tests.models.reference > docs/settings.md -->

[Methods](methods.md) explains what the settings control. Ranges marked "int" take whole numbers.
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
| `shots` | `all` | int ≥ 0, `all` | The training examples for each class. 0 needs active learning, or a \
method that works without any, such as `prototype`. |
| `validation` | `shots` | `shots`, `full`, int | The validation rows: as many for each class as in training \
(all of them if `shots` is 0 or `all`), the whole validation split, or this many in all. |
"""
COLUMNS = ("setting", "default", "values", "meaning", "read when")


def code(value):
    return f"`{value if isinstance(value, str) else json.dumps(value)}`".replace("e-0", "e-")


def table(columns, rows):
    """A row may leave out its last cells if they are empty."""
    lines = (" | ".join(row).rstrip(" |") for row in (columns, ["---"] * len(columns), *rows))
    return "".join(f"| {line} |\n" for line in lines)


def limits(setting):
    above, below = (">", "<") if setting.exclusive else ("≥", "≤")
    bounds = (above, setting.low), (below, setting.high)
    ends = [f"{sign} {end:g}" for sign, end in bounds if end is not None]
    return ("int " if isinstance(setting.default, int) else "") + ", ".join(ends)


def describe(setting):
    usual = '`""`' if setting.default == "" else code(setting.default)
    defaults = [usual, *(f"{code(value)} if {case.text}" for case, value in setting.unless)]
    if isinstance(setting.default, bool):
        values = "`true`, `false`"
    elif isinstance(setting.default, int | float):
        values = limits(setting)
    elif setting.name == "max_length":
        values = "`auto`, int ≥ 3"
    elif setting.name == "select_metric":
        values = "a [built-in metric](metrics.md#built-in-metrics)"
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
        table(COLUMNS, (row for names, rows in groups.items() for row in ([f"**{names}**"], *rows))),
    ]
    return "\n".join(parts)


if __name__ == "__main__":
    print(page(), end="")
