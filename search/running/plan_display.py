"""A plan in words, for the terminal and for notebooks."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from search.comparison.grid import Grid, Page, text_column
from search.comparison.wording import counted
from search.planning.cells import spell
from search.terminal import duration

if TYPE_CHECKING:
    from search.running.plan import CellPlan, Plan


def common_settings(plan: "Plan") -> dict[str, Any]:
    return {
        name: value
        for name, value in plan.cells[0].settings.items()
        if all(name in cell.settings and cell.settings[name] == value for cell in plan.cells)
    }


def own_settings(cell: "CellPlan", common: Mapping[str, Any]) -> str:
    return listed({name: value for name, value in cell.settings.items() if name not in {*common, *cell.axes}})


def tuned(cell: "CellPlan") -> str:
    return "; ".join(f"{name} {_range(each)}" for name, each in cell.tuned.items())


def totals(plan: "Plan") -> list[str]:
    most = plan.at_most or plan

    def span(field: str, spelt: Callable[[Any], str] = "{:,}".format) -> str:
        return " to ".join(dict.fromkeys(spelt(getattr(each, field)) for each in (plan, most)))

    lines = [
        f"{plan.name}: {counted(len(plan.cells), 'cell')}, {span('trials')} trials, "
        f"{plan.done:,} done, {span('texts_to_encode')} texts to encode"
    ]
    if plan.trials > plan.done:
        cost = "" if plan.cost is None else f", costing about {span('cost', '{:,.2f}'.format)}"
        hours = span("gpu_hours", lambda hours: "under 0.01" if hours < 0.01 else f"{hours:,.2f}")
        lines.append(f"About {span('seconds', duration)} on this machine (workers: {plan.workers}).")
        lines.append(f"On GPUs, {hours} GPU-hours{cost}, without start-up and idle time.")
        lines.append("Times on GPUs are rough, and an H100's in bf16.")
    if most.trials > plan.trials:
        lines.append(
            "The least is if the next round decides every comparison, and the most if no round does."
        )
    return lines


def page(plan: "Plan") -> Page:
    cells, common = plan.cells, common_settings(plan)
    counts = {"tuning trials": "tuning_trials", "final trials": "final_trials", "done": "done"}
    counts |= {"at most": "most_trials"} if plan.at_most else {}
    values = [
        text_column(title, [f"{getattr(cell, field):,}" for cell in cells], numeric=True)
        for title, field in counts.items()
    ]
    texts = {"tuned": list(map(tuned, cells)), "settings": [own_settings(cell, common) for cell in cells]}
    values += [text_column(title, column) for title, column in texts.items() if any(column)]
    grid = Grid(f"Plan of {plan.name}", [text_column("cell", [cell.title for cell in cells])], values)
    return Page([grid], [f"In every cell: {listed(common)}", *plan.warnings], answer=totals(plan))


def listed(settings: Mapping[str, Any]) -> str:
    spelt = {name: spell(value) for name, value in settings.items()}
    return " ".join(
        f'{name}="{text}"' if name in ("template", "prefix") else f"{name}={text}"
        for name, text in spelt.items()
    )


def _range(dimension: Mapping[str, Any]) -> str:
    if "choices" in dimension:
        text = f"in {spell(dimension['choices'])}"
    else:
        text = f"from {spell(dimension['low'])} to {spell(dimension['high'])}"
    text += " (log)" * dimension.get("log", False)
    text += f" by {spell(dimension['step'])}" if "step" in dimension else ""
    return text + (f" when {listed(dimension['when'])}" if "when" in dimension else "")
