"""What a baseline script is given."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Job:
    encoder: str
    """A local folder."""
    words: list[str]
    """A label word for each class."""
    texts: dict[str, list[str]]
    labels: dict[str, list[int]]
    """Both by split: `train`, `validation` and `test`."""
    settings: dict[str, Any]
    """Under episweep's names. A trial's own are laid over them."""
    scratch: str
    """Where the script may write, and where precomputed features lie."""

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, path: str | Path) -> "Job":
        return cls(**json.loads(Path(path).read_text()))
