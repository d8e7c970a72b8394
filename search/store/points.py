"""The points that Optuna proposed, so that a later version of it cannot change a tuning that has begun."""

import json
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from cluster.storage import Folder
from search.errors import DamagedFileError
from search.store import schema
from search.terminal import tell

Points = dict[str, dict[str, Any]]


def read_points(folder: Folder) -> Points:
    """Each point by its key."""
    return parse_points(folder.read(schema.POINTS), folder.path(schema.POINTS))


def parse_points(content: bytes | None, name: str) -> Points:
    if content is None:
        return {}
    try:
        table = schema.conformed(schema.from_parquet(content, name), schema.POINT).drop_null()
    except DamagedFileError:
        tell(f"warning: {name} is damaged, so Optuna proposes its points again")
        return {}
    return dict(zip(table["key"].to_pylist(), map(json.loads, table["point"].to_pylist()), strict=True))


def write_points(folder: Folder, points: Mapping[str, Mapping[str, Any]]) -> None:
    """Add these to the stored points. One with the same key is replaced, and the others stay."""
    stored = read_points(folder)
    joined = stored | {key: dict(point) for key, point in points.items()}
    if joined != stored:
        columns = [list(joined), [json.dumps(point) for point in joined.values()]]
        folder.write(schema.POINTS, schema.to_parquet(pa.table(columns, schema=schema.POINT)))
