"""The result of a search, as tables of typed columns."""

from collections.abc import ItemsView, Iterator, KeysView
from numbers import Integral
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol

from numpy.typing import NDArray

from biolanes.files import FilePath

if TYPE_CHECKING:
    import pandas


class Table:
    """NumPy arrays of one length, by name.

    `table.score` and `table["score"]` are a column, and `table[mask]` is a table of some rows. `len` counts rows,
    iterating gives each row with its cells as attributes, and `keys()` gives the columns' names.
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

    def __iter__(self) -> Iterator[SimpleNamespace]:
        for cells in zip(*(column.tolist() for column in vars(self).values()), strict=True):
            yield SimpleNamespace(**dict(zip(vars(self), cells, strict=True)))

    def __contains__(self, name: str) -> bool:
        return name in vars(self)

    def __repr__(self) -> str:
        return f"<Table of {len(self)} rows: {', '.join(vars(self))}>"

    def keys(self) -> KeysView[str]:
        return vars(self).keys()

    def items(self) -> ItemsView[str, NDArray[Any]]:
        return vars(self).items()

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
        plain = {name: each.astype(object) if each.dtype.kind == "T" else each for name, each in self.items()}
        return pandas.DataFrame(plain)


class Origin(Protocol):
    """The rankings that `Hits` were made of, which hold more than its columns do."""

    def queries(self) -> list[str]: ...

    def by_query(self, hits: "Hits") -> Iterator["Hits"]: ...

    def write(self, file: FilePath | BinaryIO, format: str, header: bool) -> None: ...


class Hits:
    """What a search reported: query by query, and for each query the best target first.

    `sequences` has a row for each query and target, as --tblout has, and `domains` one for each domain, as --domtblout
    has. docs/hmmsearch.md describes the columns. `len` counts the rows of `sequences`, and iterating gives them.
    """

    def __init__(self, sequences: Table, domains: Table, origin: Origin | None = None) -> None:
        self.sequences = sequences
        self.domains = domains
        self.origin = origin

    def __len__(self) -> int:
        return len(self.sequences)

    def __iter__(self) -> Iterator[SimpleNamespace]:
        """Each row of `sequences`. After a HMMER3 search its `domains` is not a count, but its reported domains."""
        first = 0
        for hit in self.sequences:
            if "reported_domains" in self.sequences:
                hit.domains = self.domains[first : first + hit.reported_domains]
                first += hit.reported_domains
            yield hit

    def __getitem__(self, index: int | slice) -> Any:
        """A hit as iterating gives it, or a list of them."""
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        if not isinstance(index, Integral):
            raise TypeError("hits are indexed by number; for a column or a mask, use hits.sequences or hits.domains")
        (hit,) = Hits(self.sequences[index], self.domains[self._domains_before(index) :])
        return hit

    def __repr__(self) -> str:
        return f"<Hits: {len(self.sequences)} sequences, {len(self.domains)} domains>"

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

    def _domains_before(self, row: int) -> int:
        return int(self.sequences.reported_domains[:row].sum()) if "reported_domains" in self.sequences else 0

    def _origin(self) -> Origin:
        if self.origin is None:
            raise AttributeError("only hits as a HMMER3 search returned them can be written or split by query")
        return self.origin
