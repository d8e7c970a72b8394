"""Reading what a user's code printed in a trial."""

import re

from cluster.storage import Folder
from search.store import schema

_LINES, _LONGEST_LINE = 10, 300
_STYLES = re.compile(r"\x1b\[[\d;]*[A-Za-z]")


def last_lines(folder: Folder, trial_id: str) -> list[str]:
    """As a terminal would have left them: of a progress bar that redraws its line, the last state."""
    text = (folder.read(schema.log_file(trial_id)) or b"").decode(errors="replace")
    lines = (line.rstrip().rpartition("\r")[2] for line in _STYLES.sub("", text).split("\n"))
    return [line[:_LONGEST_LINE] for line in lines if line.strip()][-_LINES:]
