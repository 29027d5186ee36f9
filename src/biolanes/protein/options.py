"""The options of a search, under HMMER's names, and what they ask of the pipeline and of the ranking."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, TypedDict

from biolanes.errors import InputError
from biolanes.protein.records import Filters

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


class Threshold(NamedTuple):
    """A reporting or inclusion threshold: at least `value` bits if `by_score`, else an E-value of at most `value`."""

    value: Any  # a number, or an array with one for each hit
    by_score: bool


class Settings(NamedTuple):
    """The options of a search, validated and with their defaults filled in."""

    filters: Filters
    thresholds: tuple[
        Threshold, ...
    ]  # to report a target, to report a domain, to include a target, to include a domain
    cutoff: str | None  # if given, each model's own cutoff of this kind replaces the thresholds
    Z: float | None  # the search spaces, where they are not to be counted
    domZ: float | None
    best_per_region: bool = False


_THRESHOLDS = (("E", "T"), ("domE", "domT"), ("incE", "incT"), ("incdomE", "incdomT"))
_POSITIVE = ("Z", "domZ", *(by_evalue for by_evalue, _ in _THRESHOLDS))
_NUMBERS = (*_POSITIVE, "F1", "F2", "F3", *(by_score for _, by_score in _THRESHOLDS))
_EXCLUSIVE = (
    *((by_evalue, by_score, "cutoff") for by_evalue, by_score in _THRESHOLDS),
    *(("max", other) for other in ("F1", "F2", "F3", "nobias")),
)


def validate(options: Mapping[str, Any], spell: Callable[[str], str] = str, inclusion: float = 0.01) -> Settings:
    """Check `Options` and fill in the defaults.

    `spell` gives an option's name as the user wrote it, for messages. `inclusion` is the default of incE and incdomE.
    """
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"there is no option {min(unknown)!r}; the options are {', '.join(Options.__annotations__)}")
    given = {name: value for name, value in options.items() if value is not None and value is not False}
    _check(given, spell)
    defaults = Filters()
    passes = [given.get("F1", defaults.msv), given.get("F2", defaults.viterbi), given.get("F3", defaults.forward)]
    msv, viterbi, forward = (1.0 if given.get("max") else min(1.0, float(value)) for value in passes)
    bias = not (given.get("max") or given.get("nobias"))
    filters = Filters(msv, viterbi, forward, bias, not given.get("nonull2"), int(given.get("seed", defaults.seed)))
    thresholds = tuple(
        Threshold(float(given.get(by_score, given.get(by_evalue, default))), by_score in given)
        for (by_evalue, by_score), default in zip(_THRESHOLDS, (10.0, 10.0, inclusion, inclusion), strict=True)
    )
    spaces = given.get("Z"), given.get("domZ")
    return Settings(filters, thresholds, given.get("cutoff"), *spaces, bool(given.get("best_per_region")))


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
    for exclusive in _EXCLUSIVE:
        if len(clash := [spell(name) for name in exclusive if name in given]) > 1:
            raise InputError(f"{clash[0]} and {clash[1]} can't be used together")
