"""What a cloud's name for a machine or an image tells, with no network."""

import re

LIST_PRICES = {
    "us-east-1": {
        "m6i.xlarge": 0.192,
        "m6i.4xlarge": 0.768,
        "g4dn.xlarge": 0.526,
        "g5.xlarge": 1.006,
        "g5.2xlarge": 1.212,
        "g5.12xlarge": 5.672,
        "g6.xlarge": 0.805,
    },
    "us-central1": {"n2-standard-4": 0.195, "g2-standard-8": 0.854},
}
"""US dollars for an hour on demand, with Linux. They only start off the prices in a launch file."""

_WITH_GPUS = {"aws": r"(?!g4ad)(g|gr|p)\d", "gcp": r"(?!g1-)[ag]\d"}
"""NVIDIA's."""
_ARM = {"aws": r"a1\.|p6e-gb|[a-z]+\d+g[a-z]*[.-]", "gcp": r"([a-z]\d+a|a4x)-"}
_GCP_GPUS = {
    "g2": {4: 1, 8: 1, 12: 1, 16: 1, 24: 2, 32: 1, 48: 4, 96: 8},
    "g4": {6: 1, 12: 1, 24: 1, 48: 1, 96: 2, 192: 4, 384: 8},
}
"""By series and CPUs. The other series have the number in their names."""
_WITH_PERSISTENT_DISKS = r"(n1|n2|n2d|e2|c2|c2d|t2a|t2d|a2|g2)-"


def has_gpus(cloud: str, machine_type: str) -> bool:
    return bool(re.match(_WITH_GPUS[cloud], machine_type))


def cpus_on_gcp(machine_type: str) -> int:
    """Zero where the name does not tell."""
    named = re.match(r"\w+-[a-z]+-(\d+)\b", machine_type)
    return int(named[1]) if named else 0


def gpus_on_gcp(machine_type: str) -> int | None:
    """Ray asks AWS how many there are, but must be told on GCP. None where the name does not tell."""
    if not has_gpus("gcp", machine_type):
        return 0
    if named := re.search(r"-(\d+)g\b", machine_type):
        return int(named[1])
    return _GCP_GPUS.get(machine_type.partition("-")[0], {}).get(cpus_on_gcp(machine_type))


def disk_on_gcp(machine_type: str) -> str | None:
    """The older series default to hard disks. The newer ones default to the only kind that they take."""
    return "pd-balanced" if re.match(_WITH_PERSISTENT_DISKS, machine_type) else None


def wrong_processor(cloud: str, machine_type: str, image: str) -> str | None:
    """Why the image cannot boot on the machine. An image whose name does not tell passes."""
    is_arm = bool(re.match(_ARM[cloud], machine_type))
    if re.search("x86|amd64" if is_arm else "arm64|aarch64", image):
        machine, other = ("an ARM", "x86") if is_arm else ("an x86", "ARM")
        return f"{machine_type} is {machine} machine, and the image is for {other}"
    return None
