"""`episweep plan`."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from search.cli.options import Fuse, GpusPerTrial, Overrides, StudyArgument, Threads, Workers
from search.cli.printing import Format, duration, print_json, print_wrapped
from search.terminal import show

if TYPE_CHECKING:
    from search.running.plan import Plan


def command(
    study: StudyArgument,
    out: Annotated[str | None, typer.Option(help="An output, to count what is already done.")] = None,
    overrides: Overrides = None,
    workers: Workers = None,
    threads: Threads = None,
    gpus_per_trial: GpusPerTrial = None,
    fuse: Fuse = None,
    price: Annotated[float | None, typer.Option(help="What one GPU costs for an hour.")] = None,
    format: Format = Format.terminal,
) -> None:
    """Check a study, and show its cells, trials and time."""
    from search.running.plan import plan

    options: dict[str, Any] = {"workers": workers, "threads": threads, "gpus_per_trial": gpus_per_trial}
    planned = plan(study, out, overrides=overrides or (), fuse=fuse, price=price, **options)
    if format is Format.json:
        print_json(planned)
    else:
        _print(planned)


def _print(plan: "Plan") -> None:
    first = plan.cells[0].settings
    common = {
        name: value
        for name, value in first.items()
        if all(_same(c.settings, name, value) for c in plan.cells)
    }
    print_wrapped(f"In every cell: {_listed(common)}")
    for cell in plan.cells:
        done = f", {cell.done} done" if cell.done else ""
        more = f", up to {cell.most_trials} in all" * (
            cell.most_trials > cell.tuning_trials + cell.final_trials
        )
        show(f"\n{cell.title}: {cell.tuning_trials} tuning and {cell.final_trials} final trials{more}{done}")
        if own := {name: value for name, value in cell.settings.items() if name not in {*common, *cell.axes}}:
            print_wrapped(_listed(own), indent=2)
        if cell.tuned:
            print_wrapped(
                "tuned: " + "; ".join(f"{name} {_range(each)}" for name, each in cell.tuned.items()), 2
            )
    show()
    for warning in plan.warnings:
        print_wrapped(f"note: {warning}")
    most = plan.at_most or plan

    def span(field: str, spell: Callable[[Any], str] = "{:,}".format) -> str:
        return " to ".join(dict.fromkeys(spell(getattr(each, field)) for each in (plan, most)))

    show(
        f"{plan.name}: {len(plan.cells):,} cell{'s' * (len(plan.cells) > 1)}, {span('trials')} trials, "
        f"{plan.done:,} done, {span('texts_to_encode')} texts to encode"
    )
    if plan.trials > plan.done:
        cost = "" if plan.cost is None else f", costing about {span('cost', '{:,.2f}'.format)}"
        hours = span("gpu_hours", "{:.3g}".format)
        show(f"About {span('seconds', duration)} on this machine (workers: {plan.workers}).")
        show(f"On GPUs, roughly {hours} GPU-hours{cost}, beside start-up and idle time.")
    if most.trials > plan.trials:
        show("The least is if the next round decides every comparison, and the most if no round does.")


def _same(settings: Mapping[str, Any], name: str, value: Any) -> bool:
    return name in settings and settings[name] == value


def _listed(settings: Mapping[str, Any]) -> str:
    from search.planning.cells import spell

    spelt = {name: spell(value) for name, value in settings.items()}
    return " ".join(
        f'{name}="{text}"' if name in ("template", "prefix") else f"{name}={text}"
        for name, text in spelt.items()
    )


def _range(dimension: Mapping[str, Any]) -> str:
    from search.planning.cells import spell

    if "choices" in dimension:
        text = f"in {spell(dimension['choices'])}"
    else:
        text = f"from {spell(dimension['low'])} to {spell(dimension['high'])}"
    text += " (log)" * dimension.get("log", False)
    text += f" by {spell(dimension['step'])}" if "step" in dimension else ""
    return text + (f" when {_listed(dimension['when'])}" if "when" in dimension else "")
