"""Profile-HMM search of protein and nucleotide sequences, with HMMER 3.4's results."""

from typing import TYPE_CHECKING

from biolanes.exports import lazily

if TYPE_CHECKING:
    from biolanes.protein.aligning import align
    from biolanes.protein.building.builder import build
    from biolanes.protein.converting import convert
    from biolanes.protein.fetching import fetch
    from biolanes.protein.formats.alignments import read_alignments
    from biolanes.protein.formats.models import read_models
    from biolanes.protein.iterating import Iterated, jackhmmer
    from biolanes.protein.library import Library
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
    "Library",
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
    "aligning": ("align",),
    "building.builder": ("build",),
    "converting": ("convert",),
    "fetching": ("fetch",),
    "formats.alignments": ("read_alignments",),
    "formats.models": ("read_models",),
    "iterating": ("Iterated", "jackhmmer"),
    "library": ("Library",),
    "multiple": ("Alignment",),
    "plan7.results": ("hmm2pfam", "hmm2search"),
    "pressing": ("press",),
    "querying": ("phmmer",),
    "records": ("Model",),
    "results": ("Hits",),
    "scanning": ("scan",),
    "searching": ("search",),
    "table": ("Table",),
}

__getattr__, __dir__ = lazily(__name__, _HOMES)
