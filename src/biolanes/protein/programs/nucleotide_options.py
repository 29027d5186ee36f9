"""The options of nhmmer and nhmmscan, under HMMER's names."""

from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any, NamedTuple

from biolanes.errors import InputError
from biolanes.files import FilePath
from biolanes.protein.alphabet import DNA, RNA, Alphabet
from biolanes.protein.builder.options import BuilderOptions, validate_builder_options
from biolanes.protein.options import (
    OF_EVERY_SEARCH,
    SWITCHES,
    Settings,
    given_options,
    refuse_together,
    refuse_unknown,
    validate,
)
from biolanes.protein.pipeline.genomes.pieces import BLOCK_LENGTH, Blocks
from biolanes.protein.pipeline.genomes.windows import LongFilters

_SHARED = ("E", "T", "incE", "incT", "cutoff", "max", "F1", "F2", "F3", "nobias", "nonull2", "Z", "seed")
_BIAS_LENGTHS = ("B1", "B2", "B3")
_BUILDING = ("singlemx", "popen", "pextend", "mx", "mxfile", "w_beta", "w_length")
SCAN_OPTIONS = (*_SHARED, *_BIAS_LENGTHS, "bgfile", "watson", "crick", "w_beta", "w_length", "qformat")
SEARCH_OPTIONS = tuple(
    dict.fromkeys(
        (*SCAN_OPTIONS, *_BUILDING, "dna", "rna", "qsingle_seqs", "tformat", "block_length", "serial", "seq_limit")
    )
)
_SWITCHES = (*SWITCHES, "watson", "crick", "dna", "rna", "singlemx", "qsingle_seqs", "serial")
_LEAST = {"w_length": 4, "block_length": 50_000, **dict.fromkeys(_BIAS_LENGTHS, 0)}
_MOST_RESIDUES = 300_000_000  # A piece may have three times as many, on two strands with 32-bit positions.
_EXCLUSIVE = (
    ("watson", "crick"),
    ("dna", "rna"),
    *((switch, length) for switch in ("max", "nobias") for length in _BIAS_LENGTHS),
)
_SCAN_MAX_MSV = 0.3
"""Without SSV there would be no windows, so --max keeps it: at its default in nhmmer, and at this in nhmmscan."""


class QueryOptions(NamedTuple):
    """How the queries are read, and how models are made of them."""

    format: str | None = None
    alphabet: Alphabet | None = None  # if --dna or --rna gives it
    single: bool = False  # whether an alignment's rows are queries of their own
    builder: BuilderOptions = BuilderOptions()
    w_beta: float | None = None  # if given, models that were read get a new MAXL too
    background: FilePath | None = None
    complete: bool = False  # whether the models are to be written


class LongSettings(NamedTuple):
    """The validated options of either program."""

    search: Settings
    filters: LongFilters
    queries: QueryOptions
    blocks: Blocks
    format: str | None  # of nhmmer's targets


def validate_long(options: Mapping[str, Any], spell: Callable[[str], str] = str, *, scans: bool) -> LongSettings:
    """Check the options and fill in the defaults. `spell` gives an option's name as the user wrote it."""
    refuse_unknown(options, [*(SCAN_OPTIONS if scans else SEARCH_OPTIONS), *OF_EVERY_SEARCH])
    given = given_options(options, _SWITCHES)
    for name, least in _LEAST.items():
        if name in given and not (isinstance(given[name], Integral) and least <= given[name] <= _MOST_RESIDUES):
            raise InputError(
                f"{spell(name)} needs a whole number from {least} to {_MOST_RESIDUES}, not {given[name]!r}"
            )
    refuse_together(given, _EXCLUSIVE, spell)
    usual = LongFilters()
    defaults = {} if "max" in given else {"F2": usual.viterbi, "F3": usual.forward}
    settings = validate(defaults | {name: given[name] for name in (*_SHARED, "seq_limit") if name in given}, spell)
    common = settings.filters
    msv = (_SCAN_MAX_MSV if scans else usual.msv) if "max" in given else common.msv
    lengths = tuple(
        int(given.get(name, length)) for name, length in zip(_BIAS_LENGTHS, usual.bias_lengths, strict=True)
    )
    filters = LongFilters(
        msv,
        common.viterbi,
        common.forward,
        common.bias,
        common.null2,
        common.seed,
        bias_lengths=lengths,
        top="crick" not in given,
        bottom="watson" not in given,
    )
    queries = QueryOptions(
        given.get("qformat"),
        DNA if "dna" in given else RNA if "rna" in given else None,
        "qsingle_seqs" in given,
        validate_builder_options({name: given.get(name) for name in _BUILDING}, spell),
        given.get("w_beta"),
        given.get("bgfile"),
    )
    blocks = Blocks(int(given.get("block_length", BLOCK_LENGTH)), "serial" in given)
    return LongSettings(settings._replace(filters=filters), filters, queries, blocks, given.get("tformat"))
