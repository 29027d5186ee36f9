"""Profile-HMM search of protein and nucleotide sequences, with HMMER 3.4's results."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from biolanes.protein.aligning import align
    from biolanes.protein.building.builder import build
    from biolanes.protein.converting import convert
    from biolanes.protein.fetching import fetch
    from biolanes.protein.formats.alignments import read_alignments
    from biolanes.protein.formats.models import read_models
    from biolanes.protein.iterating import Iterated, jackhmmer
    from biolanes.protein.multiple import Alignment
    from biolanes.protein.plan7.results import hmm2pfam, hmm2search
    from biolanes.protein.pressing import press
    from biolanes.protein.querying import phmmer
    from biolanes.protein.records import Model
    from biolanes.protein.results import Hits
    from biolanes.protein.scanning import scan
    from biolanes.protein.searching import search
    from biolanes.protein.table import Table

__all__ = [
    "Alignment",
    "Hits",
    "Iterated",
    "Model",
    "Table",
    "align",
    "build",
    "convert",
    "fetch",
    "hmm2pfam",
    "hmm2search",
    "jackhmmer",
    "phmmer",
    "press",
    "read_alignments",
    "read_models",
    "scan",
    "search",
]

_HOMES = {
    "Alignment": "multiple",
    "Hits": "results",
    "Iterated": "iterating",
    "Model": "records",
    "Table": "table",
    "align": "aligning",
    "build": "building.builder",
    "convert": "converting",
    "fetch": "fetching",
    "hmm2pfam": "plan7.results",
    "hmm2search": "plan7.results",
    "jackhmmer": "iterating",
    "phmmer": "querying",
    "press": "pressing",
    "read_alignments": "formats.alignments",
    "read_models": "formats.models",
    "scan": "scanning",
    "search": "searching",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
