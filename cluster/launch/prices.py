"""What a rented cluster can cost, at the prices in its launch file."""

from dataclasses import dataclass

from cluster.launch.file import LaunchFile


@dataclass(frozen=True)
class Prices:
    """For an hour."""

    head: float
    worker: float
    """Of the dearest kind."""
    most: float
    """Of the head and all the workers that there may be."""


def unpriced(launch: LaunchFile) -> list[str]:
    """The machine types for which the file gives no price."""
    return [kind for kind in dict.fromkeys(launch.machine_types.values()) if not _price(launch, kind)]


def prices_of(launch: LaunchFile) -> Prices | None:
    """None unless every machine type has one."""
    types, head = launch.machine_types, launch.config.get("head_node_type")
    if head not in types or "max_workers" not in launch.config or unpriced(launch):
        return None
    workers = [_price(launch, types[name]) for name in launch.possible_workers()]
    dearest, own = sorted(workers, reverse=True)[: launch.config["max_workers"]], _price(launch, types[head])
    return Prices(own, max(dearest, default=own), own + sum(dearest))


def cost_line(launch: LaunchFile, prices: Prices) -> str:
    minutes = launch.idle_head_minutes
    ends = f"and takes itself down after {minutes:g} minutes unless it holds the only copy of results"
    idle = ends if minutes else "until `ray down`"
    return (
        f"At the prices in {launch.path}, the cluster costs at most {prices.most:.2f} an hour, without disks "
        f"and traffic. With no job the head costs {prices.head:.2f} an hour, {idle}."
    )


def _price(launch: LaunchFile, machine_type: str) -> float:
    stated = launch.config["provider"].get("prices")
    price = stated.get(machine_type) if isinstance(stated, dict) else None
    return float(price) if isinstance(price, int | float) and price > 0 else 0.0
