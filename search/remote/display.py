"""Nodes and jobs as lines for the terminal. Ids and paths are never cut or wrapped: people copy them."""

import time
from collections.abc import Sequence
from datetime import timedelta

from cluster.survey import Survey
from search.remote.submissions import Submission

_VERSIONS = ("episweep", "python", "ray", "torch")


def nodes_text(survey: Survey) -> str:
    rows = [
        [
            *(
                node.host,
                node.address,
                "head" if node.is_head else "worker",
                f"{node.cpus:g}",
                f"{node.gpus:g}",
            ),
            *(node.versions.get(name, "?") for name in _VERSIONS),
        ]
        for node in survey.nodes
    ]
    return _aligned([["node", "address", "role", "CPUs", "GPUs", *_VERSIONS], *rows])


def submissions_text(found: Sequence[Submission]) -> str:
    rows = [
        [
            each.id,
            each.state,
            time.strftime("%Y-%m-%d %H:%M", time.localtime(each.started)),
            str(timedelta(seconds=max(round((each.ended or time.time()) - each.started), 0))),
            each.out,
        ]
        for each in found
    ]
    return _aligned([["job", "state", "started", "took", "out"], *rows])


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
