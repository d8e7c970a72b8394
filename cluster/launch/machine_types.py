"""What a cloud's name for a machine, a GPU or an image tells, with no network."""

import re
from collections.abc import Iterator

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
OLD_BUILD = "cu126"
"""torch's last with code for cards before Turing. It has none for Blackwell."""

_KEPLER = r"(p2|g2)\.|nvidia-tesla-k80"
_BEFORE_TURING = r"(p3|p3dn|g3|g3s)\.|nvidia-tesla-(v100|p100|p4)\b"
_BLACKWELL = r"p6e?-|g7e?\.|(a4x?|g4)-|nvidia-(g?b[23]00|rtx-pro-6000)"
_PART_OF_A_CARD = r"gr?6f\.|g4-standard-(6|12|24)$"
_WITH_OPEN_DRIVER = "oss-nvidia-driver|ubuntu-accelerator-"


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


def is_old_card(card: str) -> bool:
    """`card` is the name of an accelerator, or of a machine type that has its own."""
    return bool(re.match(_BEFORE_TURING, card))


def gpu_obstacles(card: str, image: str, build: str | None) -> Iterator[str]:
    """Why a node could not train on it. `build` is empty for torch's usual one, and None if it is unknown."""
    if re.match(_KEPLER, card):
        yield f"no build of torch runs on {card}; choose a newer GPU"
        return
    if re.search(_WITH_OPEN_DRIVER, image):
        if is_old_card(card):
            yield (
                f"{card} is too old for the image's open NVIDIA driver; choose a T4 or newer, or an --image "
                "with the proprietary driver"
            )
        if re.match(_PART_OF_A_CARD, card):
            yield f"{card} has a part of a GPU, which the image's driver cannot use; choose a whole one"
    if build is not None and not _has_code_for(card, build):
        cure = OLD_BUILD if is_old_card(card) else "cu130"
        yield f"torch's {build or 'usual'} build cannot run on {card}; give --torch-build {cure} to `init`"


def _has_code_for(card: str, build: str) -> bool:
    cuda = re.fullmatch(r"cu(\d+)", build)
    if build and not cuda:
        return False
    is_old_build = bool(cuda and int(cuda[1]) <= int(OLD_BUILD.removeprefix("cu")))
    return not re.match(_BLACKWELL if is_old_build else _BEFORE_TURING, card)
