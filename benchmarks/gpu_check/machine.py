"""What the check runs on."""

import os
import platform
from collections.abc import Iterator
from importlib import metadata

from benchmarks.figures import Figure
from benchmarks.gpu_check.parts import NoGpuError, Setup

_LIBRARIES = ("torch", "transformers", "geoopt", "optuna", "numpy", "pyarrow", "pytest")


def describe(setup: Setup) -> Iterator[Figure]:
    yield Figure("Host", f"{os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}")
    yield Figure("Libraries", ", ".join(f"{name} {_version(name)}" for name in _LIBRARIES))
    yield Figure("GPU", "none: the tests' second device stands in" if setup.stand_in else _gpu())


def _version(library: str) -> str:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return "absent"


def _gpu() -> str:
    try:
        import torch
    except ModuleNotFoundError as error:
        raise NoGpuError(f"this Python lacks {error.name}") from error
    if not torch.cuda.is_available():
        raise NoGpuError(f"torch {torch.__version__} sees none")
    from models.train.optimizer import can_compile

    card = torch.cuda.get_device_properties(0)
    return (
        f"{card.name}, {card.total_memory / 2**30:.0f} GiB, capability {card.major}.{card.minor}, "
        f"CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}, "
        f"Triton {'compiles' if can_compile(torch.device('cuda')) else 'does not compile'}"
    )
