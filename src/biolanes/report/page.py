"""The blocks of a report, and the page that they make."""

import base64
import re
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import NamedTuple

from biolanes import __version__


class Score(NamedTuple):
    """A headline figure. `meaning` is the line under it."""

    name: str
    value: object
    meaning: str = ""


class Scores(NamedTuple):
    """A row of headline figures."""

    scores: Sequence[Score]


class Table(NamedTuple):
    """Numbers are rounded, and None is a dash. Columns of numbers, given as text or not, are aligned to the right."""

    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    caption: str = ""


class Notes(NamedTuple):
    """Remarks that the reader should not miss. With no lines, nothing is shown."""

    lines: Sequence[str]


class Legend(NamedTuple):
    """Names, each with its colour from the palette. With none, nothing is shown."""

    colours: Mapping[str, str]


class Picture(NamedTuple):
    """A picture with its caption. `address` is a `data_url`."""

    address: str
    caption: str


def data_url(media_type: str, content: bytes) -> str:
    """The content as a URL, so that the page needs no other file."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


class Pictures(NamedTuple):
    """Pictures in a grid, which has fewer columns on a narrow screen."""

    pictures: Sequence[Picture]
    columns: int = 1


class Section(NamedTuple):
    """A part of the page, under its own heading."""

    title: str
    blocks: Sequence[Scores | Table | Notes | Legend | Pictures]
    introduction: str = ""


def shown(value: object) -> str:
    """A value as the page writes it."""
    if value is None or value != value:
        return "\N{EN DASH}"
    if isinstance(value, Integral):
        return f"{int(value):,}"
    if isinstance(value, Real):
        size = abs(number := float(value))
        return format(number, ",.1f" if size >= 100 else ".1e" if 0 < size < 1e-4 else ".4f")
    return str(value)


def _numeric_columns(table: Table) -> set[int]:
    number = re.compile(r"[-+\N{MINUS SIGN}]?\d[\d,.]*(e-\d+)?%?|\N{EN DASH}|")
    columns = enumerate(zip(*table.rows, strict=False))
    return {index for index, cells in columns if all(number.fullmatch(shown(cell)) for cell in cells)}


def render(title: str, subtitle: str, sections: Sequence[Section]) -> bytes:
    """The whole page, in UTF-8."""
    from importlib import resources

    import jinja2

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {
        "shown": shown,
        "numeric_columns": _numeric_columns,
        "kind": lambda block: type(block).__name__,
    }
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    page = template.render(title=title, subtitle=subtitle, sections=sections, version=__version__)
    return page.encode(errors="replace")  # a file's name need not be valid Unicode
