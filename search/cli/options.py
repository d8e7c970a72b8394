"""Arguments and options that several commands take."""

from typing import Annotated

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
