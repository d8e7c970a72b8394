"""A launch file as read from disk, and what its cluster can cost at the prices in it."""

import re
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml

from cluster.errors import ClusterError
from cluster.limits import Scaling

ON_HEAD = Path("~/ray_bootstrap_config.yaml")

_MODULES = {f"cluster.providers.{cloud}.Provider": cloud for cloud in ("aws", "gcp")}
_SDKS = {"aws": ("boto3", "boto3"), "gcp": ("googleapiclient", "google-api-python-client cryptography")}
"""Each cloud's module, and the packages of its extra."""


@dataclass(frozen=True)
class LaunchFile:
    path: Path
    config: dict[str, Any]
    """In Ray's own form, which Ray's functions take as it is."""

    @classmethod
    def read(cls, path: str | Path) -> "LaunchFile":
        path = Path(path).expanduser()
        try:
            # Ray's parser, so that both read the same values.
            config = yaml.safe_load(path.read_text(encoding="utf-8"))
        except FileNotFoundError:
            raise ClusterError(
                f"there is no launch file {path}; `episweep cluster init` writes one"
            ) from None
        except yaml.MarkedYAMLError as error:
            line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
            raise ClusterError(f"{path}{line}: {error.problem}") from None
        except (OSError, UnicodeDecodeError, yaml.YAMLError) as error:
            raise ClusterError(f"cannot read {path}: {error}") from None
        provider = config.get("provider") if isinstance(config, dict) else None
        if not isinstance(provider, dict) or "type" not in provider or "cluster_name" not in config:
            raise ClusterError(f"{path} is not a launch file: it needs `cluster_name` and `provider.type`")
        return cls(path, config)

    @classmethod
    def on_head(cls) -> "LaunchFile | None":
        """The completed file that `ray up` leaves on the head. None where something else started Ray."""
        # People also leave an empty one there, which keeps Ray from asking the clouds where it runs.
        is_launched = ON_HEAD.expanduser().is_file() and b"cluster_name" in ON_HEAD.expanduser().read_bytes()
        return cls.read(ON_HEAD) if is_launched else None

    @property
    def scaling(self) -> Scaling:
        """Of a completed file."""
        node_types = self.config["available_node_types"].values()
        return Scaling(
            least_workers=sum(node_type.get("min_workers", 0) for node_type in node_types),
            most_workers=self.config["max_workers"],
            idle_seconds=60 * self.config.get("idle_timeout_minutes", 5),
        )

    @property
    def node_types(self) -> dict[str, dict[str, Any]]:
        return dict(self.config.get("available_node_types", {}))

    @property
    def machine_types(self) -> dict[str, str]:
        """The cloud's name for each node type's machine."""
        configs = {name: node_type.get("node_config", {}) for name, node_type in self.node_types.items()}
        return {
            name: str(config.get("InstanceType") or config.get("machineType", "")).rpartition("/")[2]
            for name, config in configs.items()
        }

    @property
    def head_start(self) -> str:
        """The commands that start Ray on the head."""
        return " ".join(self.config.get("head_start_ray_commands", []))

    @property
    def idle_head_minutes(self) -> float:
        """After this long with no job, the head takes the cluster down. Zero for never."""
        is_watched = self.is_rented and "cluster.onhead.idle" in self.head_start
        return float(self.config["provider"].get("idle_head_minutes", 0)) if is_watched else 0.0

    def possible_workers(self) -> list[str]:
        """The name of each type of worker, once for every node that there can be of it."""
        most = self.config["max_workers"]
        return [
            name
            for name, node_type in self.node_types.items()
            if name != self.config["head_node_type"]
            for _ in range(int(min(node_type.get("max_workers", most), most)))
        ]

    def largest_cluster(self) -> list[tuple[float, int]]:
        """Of a completed file: the CPUs and GPUs of the head, and of as many workers as each type allows."""
        node_types, names = self.node_types, [self.config["head_node_type"], *self.possible_workers()]
        sizes = (node_types[name]["resources"] for name in names)
        return [(size.get("CPU", 0), size.get("GPU", 0)) for size in sizes]

    @property
    def kind(self) -> str:
        """`aws`, `gcp`, `local` for one's own machines, or another of Ray's providers."""
        provider = self.config["provider"]
        return str(_MODULES.get(provider.get("module"), provider["type"]))

    @property
    def is_rented(self) -> bool:
        """Whether nodes are made for the cluster, and vanish with their disks when it is taken down."""
        return self.kind != "local"

    @property
    def packed(self) -> Path | None:
        """The folder of the install that it ships."""
        for remote, local in (self.config.get("file_mounts") or {}).items():
            if remote.startswith("~/.episweep/") and remote.endswith("/install"):
                return Path(local).expanduser()
        return None

    @property
    def torch_build(self) -> str | None:
        """The one that its nodes install, empty for the usual one. None if they install none."""
        commands = "\n".join(self.config.get("setup_commands", []))
        set_up = re.search(r"(?:UV_TORCH_BACKEND=(\S+) )?bash \S+/setup_node.sh new", commands)
        if not (set_up and self.packed and (packed := self.packed / "torch-build.txt").is_file()):
            return None
        return set_up[1] or packed.read_text().strip()

    def require_sdk(self) -> None:
        if self.kind in _SDKS:
            module, packages = _SDKS[self.kind]
            try:
                import_module(module)
            except ImportError:
                raise ClusterError(
                    f"{self.path} needs episweep's extra `{self.kind}`: run `pip install {packages}`"
                ) from None

    def provider(self) -> Any:
        """Ray's handle on the machines."""
        from ray.autoscaler._private.providers import _get_node_provider

        self.require_sdk()
        return _get_node_provider(self.config["provider"], self.config["cluster_name"], use_cache=False)

    def machines(self, kind: str) -> list[str]:
        """The provider's ids of the `head` or `worker` nodes that exist, those still starting too."""
        return list(self.provider().non_terminated_nodes({"ray-node-type": kind}))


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
