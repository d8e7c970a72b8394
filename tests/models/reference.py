"""Prints docs/settings.md from the declarations: `python -m tests.models.reference > docs/settings.md`."""

import json
from collections import defaultdict

import models
from models.settings.common import COMMON

INTRODUCTION = """\
# Settings

<!-- Generated: python -m tests.models.reference > docs/settings.md -->

Any setting can stand under `fixed`, `compare` or `tune`. One that a trial does not read makes no extra
cell and does not change the trial's id. `episweep plan` shows what each cell reads, and
[methods.md](methods.md) explains the methods. [study-file.md](study-file.md) says more of the rows.

## Rows

| setting | default | values | meaning |
| --- | --- | --- | --- |
| `shots` | `all` | a whole number, `all` | Training rows for each class. |
| `validation` | `shots` | `shots`, `full`, a whole number | Validation rows: as many for each class as \
`shots`, the whole split, or this many in all. |
"""
COLUMNS = ("setting", "default", "values", "meaning", "read when")


def code(value):
    return f"`{value if isinstance(value, str) else json.dumps(value)}`".replace("e-0", "e-")


def table(columns, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in (columns, ["---"] * len(columns), *rows))


def describe(setting):
    defaults = [code(setting.default), *(f"{code(value)} if {case.text}" for case, value in setting.unless)]
    if isinstance(setting.default, bool):
        values = "`true`, `false`"
    elif isinstance(setting.default, int | float):
        values = setting.allowed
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
        f"The cloze methods are {cloze}. Any method that takes steps also has the term `l2`.\n",
        "## Shared settings\n",
        table(COLUMNS, map(describe, COMMON)),
        "## Settings of particular methods\n",
        *(f"### {names}\n\n{table(COLUMNS, rows)}" for names, rows in groups.items()),
    ]
    return "\n".join(parts)


if __name__ == "__main__":
    print(page(), end="")
