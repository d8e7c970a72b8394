"""The GPUs that the usual image or the usual build of torch cannot run, by the clouds' names for them."""

import re
from collections.abc import Iterator

OLD_BUILD = "cu126"
"""torch's last with code for cards before Turing. It has none for Blackwell."""

_KEPLER = r"(p2|g2)\.|nvidia-tesla-k80"
_BEFORE_TURING = r"(p3|p3dn|g3|g3s)\.|nvidia-tesla-(v100|p100|p4)\b"
_BLACKWELL = r"p6e?-|g7e?\.|(a4x?|g4)-|nvidia-(g?b[23]00|rtx-pro-6000)"
_PART_OF_A_CARD = r"gr?6f\.|g4-standard-(6|12|24)$"
_WITH_OPEN_DRIVER = "oss-nvidia-driver|ubuntu-accelerator-"


def is_old(card: str) -> bool:
    """`card` is the name of an accelerator, or of a machine type that has its own."""
    return bool(re.match(_BEFORE_TURING, card))


def obstacles(card: str, image: str, build: str | None) -> Iterator[str]:
    """Why a node could not train on it. `build` is empty for torch's usual one, and None if it is unknown."""
    if re.match(_KEPLER, card):
        yield f"no build of torch runs on {card}; choose a newer GPU"
        return
    if re.search(_WITH_OPEN_DRIVER, image):
        if is_old(card):
            yield (
                f"{card} is too old for the image's open NVIDIA driver; choose a T4 or newer, or an --image "
                "with the proprietary driver"
            )
        if re.match(_PART_OF_A_CARD, card):
            yield f"{card} has a part of a GPU, which the image's driver cannot use; choose a whole one"
    if build is not None and not _has_code_for(card, build):
        cure = OLD_BUILD if is_old(card) else "cu130"
        yield f"torch's {build or 'usual'} build cannot run on {card}; give --torch-build {cure} to `init`"


def _has_code_for(card: str, build: str) -> bool:
    cuda = re.fullmatch(r"cu(\d+)", build)
    if build and not cuda:
        return False
    is_old_build = bool(cuda and int(cuda[1]) <= int(OLD_BUILD.removeprefix("cu")))
    return not re.match(_BLACKWELL if is_old_build else _BEFORE_TURING, card)
