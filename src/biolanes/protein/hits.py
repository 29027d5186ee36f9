"""The result of a search, as tables of typed columns."""

from collections.abc import Iterator, KeysView
from numbers import Integral
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, Protocol

from numpy.typing import NDArray

from biolanes.files import FilePath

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


class _Tables(NamedTuple):
    sequences: Table
    domains: Table


class Origin(Protocol):
    """The rankings that `Hits` were made of, which hold more than its columns do."""

    def queries(self) -> list[str]: ...

    def by_query(self, hits: "Hits") -> Iterator["Hits"]: ...

    def write(self, file: FilePath | BinaryIO, format: str, header: bool) -> None: ...


class Hits(_Tables):
    """What a search reported: query by query, and for each query the best target first.

    `sequences` has a row for each query and target, as --tblout has, and `domains` one for each domain, as --domtblout
    has. docs/hmmsearch.md describes the columns.
    """

    origin: Origin | None = None

    @property
    def query(self) -> str:
        """The name of the query, if there is only one."""
        name, *others = self._origin().queries()
        if others:
            raise AttributeError(f"these are the hits of {len(others) + 1} queries; see by_query()")
        return name

    def by_query(self) -> Iterator["Hits"]:
        """The hits of each query in turn, also of those that have none."""
        return self._origin().by_query(self)

    def write(self, file: FilePath | BinaryIO, format: str = "tblout", *, header: bool = True) -> None:
        """Write one of HMMER's tables, without the closing comments, to a path or to a binary stream.

        `format` is "tblout", "domtblout" or "pfamtblout", or pyhmmer's word for it: "targets", "domains" or "pfam".
        """
        self._origin().write(file, format, header)

    def to_pandas(self) -> "pandas.DataFrame":
        """The domains as a DataFrame."""
        return self.domains.to_pandas()

    def _origin(self) -> Origin:
        if self.origin is None:
            raise AttributeError("only hits as a HMMER3 search returned them can be written or split by query")
        return self.origin
