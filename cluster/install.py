"""Packing this machine's install for the nodes: a wheel of its files, and the versions around it."""

import base64
import hashlib
import io
import re
import sys
import zipfile
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from cluster.errors import ClusterError, refuse_windows
from cluster.publishing import publish
from cluster.storage import Folder

PROJECT = "episweep"
SUFFIX = ".install"
_PACKAGES = ("episweep", "search", "models", "data_prep", "cluster")
_ROOT = Path(__file__).resolve().parents[1]
_LARGEST_FILE = 8 << 20
"""A checkout may hold a user's weights or results beside the code."""
_CHOSEN_BY_TORCH = re.compile("nvidia-(?!ml-py)|cuda-|triton")
_WHEEL = f"Wheel-Version: 1.0\nGenerator: {PROJECT}\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def fingerprint() -> str:
    """A hash of the project's source as this process sees it. It tells edited checkouts apart."""
    digest = hashlib.sha256()
    for name, path in _files().items():
        if name.endswith(".py"):
            digest.update(f"{name}\0".encode() + path.read_bytes() + b"\0")
    return digest.hexdigest()[:12]


def python_version() -> str:
    return f"{sys.version_info.major}.{sys.version_info.minor}"


def packed_fingerprint(folder: Path) -> str | None:
    file = folder / "fingerprint.txt"
    return file.read_text().strip() if file.is_file() else None


def pack(folder: Path, say: Callable[[str], None] = print) -> Path:
    """Write all that `setup_node.sh` needs into the folder, and return the wheel."""
    refuse_windows("packing for a cluster")
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir()) and not packed_fingerprint(folder)):
        raise ClusterError(f"{folder} exists and is not a packed install; name a new folder")
    wheel, content = _build_wheel()
    texts = {
        "fingerprint.txt": fingerprint(),
        "wheel.txt": wheel,
        # A distribution's own patch release, such as Debian's 3.11.2, may be one that uv cannot get.
        "python.txt": python_version(),
        "torch-build.txt": _torch_build(),
        "constraints.txt": "\n".join(_pins()),
    }
    files = {name: f"{text}\n".encode() for name, text in texts.items()}
    files |= {wheel: content, "setup_node.sh": Path(__file__).with_name("setup_node.sh").read_bytes()}
    publish(Folder(folder), "install", files, say)
    return folder / wheel


def _files() -> dict[str, Path]:
    """The installed files. Editable, wheel and git installs all keep the packages side by side."""
    found = {}
    for path in sorted(path for package in _PACKAGES for path in (_ROOT / package).rglob("*")):
        name = path.relative_to(_ROOT)
        junk = any(part.startswith(".") or part.endswith(("__pycache__", SUFFIX)) for part in name.parts)
        if not junk and path.is_file() and path.stat().st_size <= _LARGEST_FILE:
            found[name.as_posix()] = path
    return found


def _build_wheel() -> tuple[str, bytes]:
    try:
        installed = metadata.distribution(PROJECT)
    except metadata.PackageNotFoundError as error:
        raise ClusterError(f"{PROJECT} is not installed here; run `pip install .` in its folder") from error
    stem = f"{PROJECT}-{installed.version}"
    contents = {name: path.read_bytes() for name, path in _files().items()}
    for name in ("METADATA", "entry_points.txt"):
        contents[f"{stem}.dist-info/{name}"] = (installed.read_text(name) or "").encode()
    contents[f"{stem}.dist-info/WHEEL"] = _WHEEL.encode()
    record = f"{stem}.dist-info/RECORD"
    lines = [f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in contents.items()]
    contents[record] = "".join([*lines, f"{record},,\n"]).encode()

    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in contents.items():
            # With no dates in it, the same source gives the same wheel, and Ray sets no node up again.
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return f"{stem}-py3-none-any.whl", wheel.getvalue()


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()


def _torch_build() -> str:
    """Such as `cu126`. Empty for the usual one, and for a CPU's: that is a CUDA torch on the nodes."""
    tag = metadata.version("torch").partition("+")[2]
    return tag if re.fullmatch(r"cu\d+|rocm[\d.]+", tag) else ""


def _pins() -> list[str]:
    """This machine's versions, less their build tags."""
    pins: dict[str, str] = {}
    for installed in metadata.distributions():
        name = (installed.name or "").lower().replace("_", "-")
        origin = installed.read_text("direct_url.json") or ""
        unpublished = '"vcs_info"' in origin or '"editable"' in origin
        if name and name != PROJECT and not unpublished and not _CHOSEN_BY_TORCH.match(name):
            pins.setdefault(name, installed.version.partition("+")[0])
    return [f"{name}=={version}" for name, version in sorted(pins.items())]
