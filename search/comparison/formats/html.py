"""HTML that stands inside another page, such as a notebook's."""

from functools import cache
from typing import TYPE_CHECKING

from search.comparison.grid import Page

if TYPE_CHECKING:
    from jinja2 import Template

MOST_ROWS = 300


def render(page: Page) -> str:
    return template("comparison/formats/fragment.html").render(page=page)


@cache
def template(path: str) -> "Template":
    """By its path in `search`."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader("search", ".")
    jinja = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    jinja.globals["most_rows"] = MOST_ROWS
    return jinja.get_template(path)
