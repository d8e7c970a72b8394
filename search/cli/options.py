"""Arguments and options that several commands take."""

from collections.abc import Callable, Mapping
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer

StudyArgument = Annotated[
    str, typer.Argument(metavar="STUDY", help="A study file, or a shipped study's name.")
]
OutArgument = Annotated[str, typer.Argument(metavar="OUT", help="A study's output folder or URI.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the study, as in search.trials=20."),
]
Workers = Annotated[
    int | None, typer.Option(help="Processes that run trials. 0 runs them in this one, with no Ray.")
]
Threads = Annotated[int | None, typer.Option(help="CPU threads for each worker.")]
GpusPerTrial = Annotated[
    float | None,
    typer.Option(help="From 0 to 1. By default up to four workers share a GPU, as its memory allows."),
]
Fuse = Annotated[
    int | None,
    typer.Option(
        help="Train up to this many trials as one batched model. 1 is off. By default episweep chooses."
    ),
]
Track = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        help="Also log trials to tensorboard, mlflow or wandb. Online, wandb gets the final ones. "
        "NAME:all or NAME:final chooses. Repeatable.",
    ),
]

Flags = Mapping[str, tuple[Any, str | None, str]]
"""Options that are None unless given: each one's type, metavar and help, by its name."""
_Command = Callable[..., None]


def with_flags(flags: Flags) -> Callable[[_Command], _Command]:
    """Shows typer these in place of a command's `**` parameter, and before its keyword-only ones."""
    added = []
    for name, (kind, metavar, text) in flags.items():
        flag = name.replace("_", "-")
        spelling = f"--{flag}/--no-{flag}" if kind is bool else f"--{flag}"
        annotation = Annotated[kind | None, typer.Option(spelling, metavar=metavar, help=text)]  # type: ignore[valid-type]
        added.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation))

    def decorate(command: _Command) -> _Command:
        own = [each for each in signature(command).parameters.values() if each.kind != each.VAR_KEYWORD]
        parameters = sorted([*added, *own], key=lambda each: each.kind)
        command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return decorate
