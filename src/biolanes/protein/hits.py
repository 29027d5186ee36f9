"""The result of a search, as tables of typed columns."""

from collections.abc import Iterator, KeysView
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

if TYPE_CHECKING:
    import pandas


class Table:
    """NumPy arrays of one length, by name.

    `table.score` and `table["score"]` are a column, and `table[mask]` is a table of some rows. As in pandas, `len`
    counts rows, and iterating gives the columns' names.
    """

    def __init__(self, **columns: NDArray[Any]) -> None:
        vars(self).update(columns)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> NDArray[Any]: ...

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return vars(self)[key]
        rows = [key] if isinstance(key, Integral) else key
        return Table(**{name: column[rows] for name, column in vars(self).items()})

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __repr__(self) -> str:
        return f"<Table of {len(self)} rows: {', '.join(self)}>"

    def keys(self) -> KeysView[str]:
        return vars(self).keys()

    def replace(self, **columns: NDArray[Any]) -> "Table":
        """A new table in which these columns are added or replaced."""
        return Table(**(vars(self) | columns))

    def lists(self, names: str) -> list[list[Any]]:
        """Some columns, named with spaces between them, as lists of Python values."""
        return [vars(self)[name].tolist() for name in names.split()]

    def to_pandas(self) -> "pandas.DataFrame":
        """A copy as a DataFrame. It needs the `report` extra."""
        import pandas

        # pandas does not take NumPy's variable-width strings.
        plain = {name: self[name].astype(object) if self[name].dtype.kind == "T" else self[name] for name in self}
        return pandas.DataFrame(plain)


class Hits(NamedTuple):
    """What a search reported: query by query, and for each query the best target first.

    `sequences` has a row for each query and target, as --tblout has, and `domains` one for each domain, as --domtblout
    has. docs/hmmsearch.md describes the columns.
    """

    sequences: Table
    domains: Table

    def to_pandas(self) -> "pandas.DataFrame":
        """The domains as a DataFrame."""
        return self.domains.to_pandas()
