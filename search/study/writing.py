"""A study's content as the text of a file."""

import io
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML


def as_yaml(content: Mapping[str, Any]) -> str:
    """Keys keep their order. No line is folded, and a value that stands twice is written twice."""
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.default_flow_style = False
    writer.representer.sort_base_mapping_type_on_output = False
    writer.representer.ignore_aliases = lambda _: True
    writer.width = 1 << 20
    writer.dump(content, text)
    return text.getvalue()
