"""The blocks of a report, and the page that they make."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import NamedTuple

from biolanes import __version__


class Score(NamedTuple):
    """A headline figure. `meaning` is the line under it."""

    name: str
    value: object
    meaning: str = ""


class Scores(NamedTuple):
    scores: Sequence[Score]


class Table(NamedTuple):
    """Numbers are rounded and aligned to the right; None is a dash."""

    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    caption: str = ""


class Notes(NamedTuple):
    """Remarks that the reader should not miss. With no lines, nothing is shown."""

    lines: Sequence[str]


class Picture(NamedTuple):
    """`address` is a data URL, as `Plot.picture` makes it."""

    address: str
    caption: str


class Pictures(NamedTuple):
    """Pictures in a grid, which has fewer columns on a narrow screen."""

    pictures: Sequence[Picture]
    columns: int = 1


class Section(NamedTuple):
    title: str
    blocks: Sequence[Scores | Table | Notes | Pictures]
    introduction: str = ""


def shown(value: object) -> str:
    """A value as the page writes it."""
    if value is None or value != value:
        return "\N{EN DASH}"
    if isinstance(value, Integral):
        return f"{int(value):,}"
    if isinstance(value, Real):
        return f"{float(value):,.1f}" if abs(float(value)) >= 100 else f"{float(value):.4f}"
    return str(value)


def render(title: str, subtitle: str, sections: Sequence[Section]) -> bytes:
    """The whole page, in UTF-8."""
    from importlib import resources

    import jinja2

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"shown": shown, "kind": lambda block: type(block).__name__}
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    page = template.render(title=title, subtitle=subtitle, sections=sections, version=__version__)
    return page.encode(errors="replace")  # a file's name need not be valid Unicode
