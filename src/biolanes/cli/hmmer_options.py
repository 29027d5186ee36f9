"""The options of HMMER's search commands as a table, from which come the parser, the help and the output's header."""

import argparse
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from biolanes import InputError
from biolanes.cli.options import Parser, whole_number


class Option(NamedTuple):
    """`value` is a key of `_READERS`, or "" for a switch."""

    flag: str
    value: str
    help: str
    default: str | None = None


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"needs a number, not {text!r}") from None


_READERS: dict[str, Callable[[str], Any]] = {
    "FILE": str,
    "FORMAT": str,
    "X": _number,
    "N": whole_number(0),
    "WIDTH": whole_number(120),
}
CUTOFF_FLAGS = {"--cut_ga": "gathering", "--cut_nc": "noise", "--cut_tc": "trusted"}

GROUPS = {
    "output": (
        Option("-o", "FILE", "write the main output here, not to standard output"),
        Option("-A", "FILE", "write the included domains as a Stockholm alignment"),
        Option("--tblout", "FILE", "write a table with a row for each hit"),
        Option("--domtblout", "FILE", "write a table with a row for each domain"),
        Option("--pfamtblout", "FILE", "write hits and domains in Pfam's layout"),
        Option("--tsv", "FILE", "write the domains as tab-separated values with a header row"),
        Option("--tsvali", "", "add each domain's alignment to --tsv"),
        Option("--acc", "", "show accessions where there are any, not names"),
        Option("--noali", "", "leave alignments out of the main output"),
        Option("--notextw", "", "let lines be of any length"),
        Option("--textw", "WIDTH", "wrap lines at this width, 120 or more", "120"),
    ),
    "what is reported": (
        Option("-E", "X", "sequences with an E-value of at most X", "10.0"),
        Option("-T", "X", "sequences that score at least X bits"),
        Option("--domE", "X", "domains with a c-Evalue of at most X", "10.0"),
        Option("--domT", "X", "domains that score at least X bits"),
    ),
    "what is included (counted as significant)": (
        Option("--incE", "X", "sequences with an E-value of at most X", "0.01"),
        Option("--incT", "X", "sequences that score at least X bits"),
        Option("--incdomE", "X", "domains with a c-Evalue of at most X", "0.01"),
        Option("--incdomT", "X", "domains that score at least X bits"),
    ),
    "each model's own cutoffs, in place of all the thresholds above": (
        Option("--cut_ga", "", "its gathering (GA) scores"),
        Option("--cut_nc", "", "its noise (NC) scores"),
        Option("--cut_tc", "", "its trusted (TC) scores"),
    ),
    "filters": (
        Option("--max", "", "use no filter: slow, and most sensitive"),
        Option("--F1", "X", "the largest P-value that passes MSV", "0.02"),
        Option("--F2", "X", "the largest P-value that passes Viterbi", "1e-3"),
        Option("--F3", "X", "the largest P-value that passes Forward", "1e-5"),
        Option("--nobias", "", "skip the filter for biased composition"),
    ),
    "other settings": (
        Option("--nonull2", "", "don't correct scores for biased composition"),
        Option("-Z", "X", "compute E-values as if X sequences were searched"),
        Option("--domZ", "X", "compute c-Evalues as if X sequences were reported"),
        Option("--seed", "N", "for sampling domains; 0 picks one at random", "42"),
        Option("--tformat", "FORMAT", "the database's format, which is otherwise recognised"),
        Option("--cpu", "N", "the same as --threads, but 0 means 1", "2"),
    ),
}

_HEADER_LINES = {
    "-o": "output directed to file:         {}",
    "-A": "MSA of all hits saved to file:   {}",
    "--tblout": "per-seq hits tabular output:     {}",
    "--domtblout": "per-dom hits tabular output:     {}",
    "--pfamtblout": "pfam-style tabular hit output:   {}",
    "--acc": "prefer accessions over names:    yes",
    "--noali": "show alignments in output:       no",
    "--notextw": "max ASCII text line length:      unlimited",
    "--textw": "max ASCII text line length:      {}",
    "-E": "sequence reporting threshold:    E-value <= {:g}",
    "-T": "sequence reporting threshold:    score >= {:g}",
    "--domE": "domain reporting threshold:      E-value <= {:g}",
    "--domT": "domain reporting threshold:      score >= {:g}",
    "--incE": "sequence inclusion threshold:    E-value <= {:g}",
    "--incT": "sequence inclusion threshold:    score >= {:g}",
    "--incdomE": "domain inclusion threshold:      E-value <= {:g}",
    "--incdomT": "domain inclusion threshold:      score >= {:g}",
    "--cut_ga": "model-specific thresholding:     GA cutoffs",
    "--cut_nc": "model-specific thresholding:     NC cutoffs",
    "--cut_tc": "model-specific thresholding:     TC cutoffs",
    "--max": "Max sensitivity mode:            on [all heuristic filters off]",
    "--F1": "MSV filter P threshold:       <= {:g}",
    "--F2": "Vit filter P threshold:       <= {:g}",
    "--F3": "Fwd filter P threshold:       <= {:g}",
    "--nobias": "biased composition HMM filter:   off",
    "--nonull2": "null2 bias corrections:          off",
    "-Z": "sequence search space set to:    {:.0f}",
    "--domZ": "domain search space set to:      {:.0f}",
    "--seed": "random number seed set to:       {}",
    "--tformat": "targ <seqfile> format asserted:  {}",
    "--cpu": "number of worker threads:        {}",
}


def add_to(parser: Parser) -> None:
    """Options are parsed as text, which the output repeats; `Given` reads their values."""
    for title, options in GROUPS.items():
        add = parser.add_argument_group(title).add_argument
        for flag, value, text, default in options:
            if not value:
                add(flag, dest=flag, action="store_const", const="", help=text)
            else:
                shown = default and flag != "--cpu"  # HMMER's default there decides only whether the header has it
                add(flag, dest=flag, metavar=value, help=f"{text} (default: {default})" if shown else text)


class Given(dict[str, Any]):
    """The values of the options that a command line has, by flag, in the table's order."""

    def __init__(self, parsed: argparse.Namespace) -> None:
        every = ((option, getattr(parsed, option.flag)) for options in GROUPS.values() for option in options)
        self._texts = [(option, text) for option, text in every if text is not None]
        for option, text in self._texts:
            try:
                self[option.flag] = _READERS[option.value](text) if option.value else True
            except argparse.ArgumentTypeError as error:
                raise InputError(f"{option.flag} {error}") from None
        for rivals in (CUTOFF_FLAGS, ("--notextw", "--textw")):
            if len(clash := [flag for flag in rivals if flag in self]) > 1:
                raise InputError(f"{clash[0]} and {clash[1]} can't be used together")

    def words(self) -> Iterator[str]:
        """The options as they would be typed in full."""
        return (f"{option.flag} {text}" if option.value else option.flag for option, text in self._texts)

    def keywords(self, names: Iterable[str]) -> dict[str, Any]:
        """Those of the library's keywords that the command line sets."""
        return {name: CUTOFF_FLAGS.get(flag, self[flag]) for name in names if (flag := self.flag(name)) in self}

    def flag(self, keyword: str) -> str:
        """The option that stands for a keyword of the library."""
        if keyword == "cutoff":
            return next((flag for flag in CUTOFF_FLAGS if flag in self), "")
        return f"-{keyword}" if len(keyword) == 1 else f"--{keyword}"

    def header(self) -> Iterator[str]:
        """As in HMMER, an option has a line unless its text is that of its default."""
        for option, text in self._texts:
            if option.flag == "--seed" and self["--seed"] == 0:
                yield "random number seed:              one-time arbitrary"
            elif option.flag in _HEADER_LINES and text != option.default:
                yield _HEADER_LINES[option.flag].format(self[option.flag])
