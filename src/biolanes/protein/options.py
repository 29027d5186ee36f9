"""The options of a search, under HMMER's names, and what they ask of the pipeline and of the ranking."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict

from biolanes.errors import InputError
from biolanes.files import FilePath
from biolanes.protein.records import Filters, Model

if TYPE_CHECKING:
    from biolanes.protein.cutoffs import Cutoffs

CUTOFFS = {"gathering": "GA", "noise": "NC", "trusted": "TC"}
"""The kinds of score cutoff that a model may carry, and their tags in its file."""


class Options(TypedDict, total=False):
    """The keywords of a search. Each means what HMMER's option of that name means; None leaves the default."""

    E: float | None
    T: float | None
    domE: float | None
    domT: float | None
    incE: float | None
    incT: float | None
    incdomE: float | None
    incdomT: float | None
    cutoff: Literal["gathering", "noise", "trusted"] | None
    thresholds: FilePath | Mapping[str, Any] | None
    cut_fallback: bool
    max: bool
    F1: float | None
    F2: float | None
    F3: float | None
    nobias: bool
    nonull2: bool
    Z: float | None
    domZ: float | None
    seed: int | None
    best_per_region: bool
    seq_limit: int | None


BY_MODEL = ("cutoff", "thresholds", "cut_fallback")
"""The options that choose a cutoff for each model."""

SWITCHES = ("cut_fallback", "max", "nobias", "nonull2", "best_per_region")
"""The options that are only on or off."""


class Threshold(NamedTuple):
    """A reporting or inclusion threshold: at least `value` bits if `by_score`, else an E-value of at most `value`."""

    value: Any  # each is one value, or an array with one for each hit
    by_score: Any


@dataclass(frozen=True)
class _LeastScore:
    """Gives the bit score below which a model's hits are not reported, however small the database is."""

    report: Threshold
    Z: float  # at least
    cutoffs: "Cutoffs | None"

    def __call__(self, model: Model) -> float:
        if self.cutoffs and not math.isnan((cutoff := self.cutoffs.of(model)).sequence):
            return cutoff.sequence
        if self.report.by_score:
            return float(self.report.value)
        # A P-value below about exp(-700) counts as 0, and so meets any threshold.
        rarity = min(math.log(self.Z) - math.log(self.report.value), 700)
        fit = model.calibration
        return fit.forward_tau + rarity / fit.forward_lambda if min(rarity, fit.forward_lambda) > 0 else -math.inf


class Settings(NamedTuple):
    """The options of a search, validated and with their defaults filled in."""

    filters: Filters
    thresholds: tuple[Threshold, ...]  # to report a target and a domain, then to include a target and a domain
    cutoff: str | None  # the kind of cutoff that every model must carry, if any
    Z: float | None  # the search spaces, where they are not to be counted
    domZ: float | None
    best_per_region: bool = False
    seq_limit: int | None = None
    cutoffs: "Cutoffs | None" = None  # if given, a model's cutoff replaces the thresholds


_THRESHOLDS = (("E", "T"), ("domE", "domT"), ("incE", "incT"), ("incdomE", "incdomT"))
_POSITIVE = ("Z", "domZ", *(by_evalue for by_evalue, _ in _THRESHOLDS))
_NUMBERS = (*_POSITIVE, "F1", "F2", "F3", *(by_score for _, by_score in _THRESHOLDS))
_EXCLUSIVE = (
    *_THRESHOLDS,
    *(("max", other) for other in ("F1", "F2", "F3", "nobias")),
)
_EXCLUSIVE_WITHOUT_FALLBACK = (
    *((name, "cutoff") for pair in _THRESHOLDS for name in pair),
    *((name, "thresholds") for name in ("E", "T", "incE", "incT")),
)


OF_EVERY_SEARCH = ("alignments", "threads", "device", "cluster", "resume")
"""The keywords that the calls take beside `Options`."""

_FROM_PYHMMER = {
    "cpus": "threads=",
    "bit_cutoffs": "cutoff=",
    "bias_filter": "nobias=, with the opposite value",
    "null2": "nonull2=, with the opposite value",
    "max_iterations": "N=, in jackhmmer",
}


def refuse_unknown(options: Mapping[str, Any], known: Sequence[str]) -> None:
    """Raise for a keyword that is not known. For one of pyhmmer's, say what stands for it."""
    for name in sorted(options.keys() - set(known)):
        advice = f"for pyhmmer's {name}, use {_FROM_PYHMMER[name]}; " if name in _FROM_PYHMMER else ""
        raise TypeError(f"there is no option {name!r}; {advice}the options are {', '.join(known)}")


def given_options(options: Mapping[str, Any], switches: Collection[str]) -> dict[str, Any]:
    """The options that are set. None and False leave the default, and so does any false value of a switch."""
    return {
        name: value
        for name, value in options.items()
        if (bool(value) if name in switches else value is not None and value is not False)
    }


def refuse_together(given: Collection[str], groups: Iterable[Sequence[str]], spell: Callable[[str], str]) -> None:
    """Raise if two options of one group are given."""
    for group in groups:
        if len(clash := [spell(name) for name in group if name in given]) > 1:
            raise InputError(f"{clash[0]} and {clash[1]} can't be used together")


def validate(options: Mapping[str, Any], spell: Callable[[str], str] = str, inclusion: float = 0.01) -> Settings:
    """Check `Options` and fill in the defaults.

    `spell` gives an option's name as the user wrote it, for messages. `inclusion` is the default of incE and incdomE.
    """
    refuse_unknown(options, [*Options.__annotations__, *OF_EVERY_SEARCH])
    given = given_options(options, SWITCHES)
    _check(given, spell)
    defaults = Filters()
    passes = [given.get("F1", defaults.msv), given.get("F2", defaults.viterbi), given.get("F3", defaults.forward)]
    msv, viterbi, forward = (1.0 if given.get("max") else min(1.0, float(value)) for value in passes)
    bias = not (given.get("max") or given.get("nobias"))
    seed = int(given.get("seed", defaults.seed))
    limit = given.get("seq_limit")
    # A table may judge hits by their best domains, and then the first N that are reported need not be the best N.
    filters = Filters(
        msv, viterbi, forward, bias, not given.get("nonull2"), seed, None if "thresholds" in given else limit
    )
    thresholds = tuple(
        Threshold(float(given.get(by_score, given.get(by_evalue, default))), by_score in given)
        for (by_evalue, by_score), default in zip(_THRESHOLDS, (10.0, 10.0, inclusion, inclusion), strict=True)
    )
    spaces = given.get("Z"), given.get("domZ")
    required = None if "thresholds" in given or "cut_fallback" in given else given.get("cutoff")
    cutoffs = _cutoffs(given)
    if cutoffs or "T" in given or "E" in given:
        filters = replace(filters, least_score=_LeastScore(thresholds[0], given.get("Z", 1), cutoffs))
    return Settings(filters, thresholds, required, *spaces, bool(given.get("best_per_region")), limit, cutoffs)


def _cutoffs(given: Mapping[str, Any]) -> "Cutoffs | None":
    if "cutoff" not in given and "thresholds" not in given:
        return None
    from biolanes.protein.cutoffs import Cutoffs

    return Cutoffs(given.get("cutoff"), given.get("thresholds"), "cut_fallback" in given)


def _check(given: Mapping[str, Any], spell: Callable[[str], str]) -> None:
    def refuse(name: str, wanted: str) -> InputError:
        return InputError(f"{spell(name)} needs {wanted}, not {given[name]!r}")

    for name, value in given.items():
        if name in _NUMBERS and (not isinstance(value, Real) or math.isnan(value)):
            raise refuse(name, "a number")
        if name in _POSITIVE and value <= 0:
            raise refuse(name, "a number above 0")
        if name in ("Z", "domZ") and math.isinf(value):
            raise refuse(name, "a finite number")
    if "seed" in given and not (isinstance(given["seed"], Integral) and 0 <= int(given["seed"]) < 2**32):
        raise refuse("seed", f"a whole number from 0 to {2**32 - 1}")
    if "cutoff" in given and given["cutoff"] not in CUTOFFS:
        raise refuse("cutoff", f"one of {', '.join(map(repr, CUTOFFS))}")
    if "seq_limit" in given and not (isinstance(given["seq_limit"], Integral) and int(given["seq_limit"]) > 0):
        raise refuse("seq_limit", "a whole number above 0")
    if "cut_fallback" in given and "cutoff" not in given and "thresholds" not in given:
        raise InputError(f"{spell('cut_fallback')} needs {spell('thresholds')}, or a kind of cutoff such as GA")
    refuse_together(given, _EXCLUSIVE + (() if "cut_fallback" in given else _EXCLUSIVE_WITHOUT_FALLBACK), spell)
