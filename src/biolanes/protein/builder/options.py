"""The options that say how a model is made, under HMMER's names."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

from biolanes.errors import InputError
from biolanes.files import FilePath
from biolanes.protein.options import given_options, refuse_together, refuse_unknown
from biolanes.protein.pipeline.calibration import CalibrationOptions


class BuilderOptions(NamedTuple):
    """The validated options of hmmbuild, under HMMER's names. None is a default that depends on the alphabet."""

    hand: bool = False
    symfrac: float = 0.5
    fragthresh: float = 0.5
    wpb: bool = False
    wgsc: bool = False
    wblosum: bool = False
    wnone: bool = False
    wgiven: bool = False
    wid: float = 0.62
    eent: bool = False
    eentexp: bool = False
    eclust: bool = False
    enone: bool = False
    eset: float | None = None
    ere: float | None = None
    esigma: float = 45.0
    eid: float = 0.62
    pnone: bool = False
    plaplace: bool = False
    singlemx: bool = False
    mx: str | None = None
    mxfile: FilePath | None = None
    popen: float | None = None
    pextend: float | None = None
    EmL: int = 200
    EmN: int = 200
    EvL: int = 200
    EvN: int = 200
    EfL: int = 100
    EfN: int = 200
    Eft: float = 0.04
    seed: int = 42
    w_beta: float = 1e-7
    w_length: int | None = None
    maxinsertlen: int | None = None

    @property
    def calibration(self) -> CalibrationOptions:
        return CalibrationOptions((self.EmN, self.EvN, self.EfN), (self.EmL, self.EvL, self.EfL), self.Eft, self.seed)


FOR_SEQUENCES = ("mx", "mxfile", "popen", "pextend", "EmL", "EmN", "EvL", "EvN", "EfL", "EfN", "Eft", "seed")
"""The options that bear on the model of one sequence."""

_SWITCHES = [name for name, default in BuilderOptions._field_defaults.items() if default is False]
_MOST_RANDOM_RESIDUES = 10_000_000
_FRACTION = "a number from 0 to 1", Real, lambda x: 0 <= x <= 1
_POSITIVE = "a number above 0", Real, lambda x: 0 < x < math.inf
_COUNT = "a whole number above 0", Integral, lambda n: 0 < n < 2**31
_RANGES: dict[str, tuple[str, Any, Callable[[Any], bool]]] = {
    **dict.fromkeys(("symfrac", "fragthresh", "wid", "eid", "w_beta"), _FRACTION),
    **dict.fromkeys(("eset", "ere", "esigma"), _POSITIVE),
    **dict.fromkeys(("EmL", "EmN", "EvL", "EvN", "EfL", "w_length"), _COUNT),
    "EfN": ("a whole number above 1", Integral, lambda n: 1 < n < 2**31),
    "Eft": ("a number between 0 and 1", Real, lambda x: 0 < x < 1),
    "popen": ("a number from 0 to below 0.5", Real, lambda x: 0 <= x < 0.5),
    "pextend": ("a number from 0 to below 1", Real, lambda x: 0 <= x < 1),
    "seed": (f"a whole number from 0 to {2**32 - 1}", Integral, lambda n: 0 <= n < 2**32),
    "maxinsertlen": ("a whole number of at least 5", Integral, lambda n: 5 <= n < 2**31),
    "mx": ("a matrix's name", str, bool),
}
_EXCLUSIVE = (
    ("hand", "symfrac"),
    ("wpb", "wgsc", "wblosum", "wnone", "wgiven"),
    ("eent", "eentexp", "eclust", "enone", "eset"),
    ("pnone", "plaplace"),
    ("mx", "mxfile"),
)
_NEEDS = {"wid": "wblosum", "eid": "eclust"}


def validate_builder_options(options: Mapping[str, Any], spell: Callable[[str], str] = str) -> BuilderOptions:
    """Check options and fill in the defaults. `spell` gives an option's name as the user wrote it, for messages."""
    refuse_unknown(options, [*BuilderOptions._fields, "name", "alphabet", "informat", "threads"])
    given = given_options(options, _SWITCHES)
    for name, (wanted, kind, holds) in _RANGES.items():
        if name in given and not (isinstance(given[name], kind) and holds(given[name])):
            raise InputError(f"{spell(name)} needs {wanted}, not {given[name]!r}")
    refuse_together(given, _EXCLUSIVE, spell)
    for name, needed in _NEEDS.items():
        if name in given and needed not in given:
            raise InputError(f"{spell(name)} needs {spell(needed)}")
    validated = BuilderOptions(**given)
    for stage, count, length in zip("mvf", validated.calibration.counts, validated.calibration.lengths, strict=True):
        if count * length > _MOST_RANDOM_RESIDUES:
            product = f"{spell(f'E{stage}N')} times {spell(f'E{stage}L')}"
            raise InputError(f"{product} is more than the limit of {_MOST_RANDOM_RESIDUES:,} residues")
    return validated
