"""The options of HMMER's commands as tables, from which come the parser, the help and the output's header."""

import argparse
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from biolanes import InputError
from biolanes.cli.options import Parser, whole_number


class Option(NamedTuple):
    """One row of a table of options."""

    flag: str
    value: str  # what the help calls its value, or "" for a switch. Those of `_READERS` are numbers
    help: str
    line: str = ""  # its line in the output's header, with {} for the value
    default: str | None = None


Groups = Mapping[str, tuple[Option, ...]]
"""A command's options under the help's titles, in the order of their lines in the header."""


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"needs a number, not {text!r}") from None


_READERS: dict[str, Callable[[str], Any]] = {"X": _number, "N": whole_number(0), "WIDTH": whole_number(120)}
_WITH_UNDERSCORES = ("seq_limit", "cut_fallback", "w_beta", "w_length", "block_length", "qsingle_seqs")
CUTOFF_FLAGS = {"--cut_ga": "gathering", "--cut_nc": "noise", "--cut_tc": "trusted"}

# fmt: off
_SHARED = (
    Option("-o", "FILE", "write the main output here, not to standard output", "output directed to file:         {}"),
    Option("-A", "FILE", "write the included domains as a Stockholm alignment", "MSA of all hits saved to file:   {}"),
    Option("--a3m", "FILE", "write the same alignment as A3M; there must be only one query"),
    Option("--tblout", "FILE", "write a table with a row for each hit", "per-seq hits tabular output:     {}"),
    Option("--domtblout", "FILE", "write a table with a row for each domain", "per-dom hits tabular output:     {}"),
    Option("--pfamtblout", "FILE", "write hits and domains in Pfam's layout", "pfam-style tabular hit output:   {}"),
    Option("--tsv", "FILE", "write the domains as tab-separated values with a header row"),
    Option("--tsvali", "", "add each domain's alignment to --tsv"),
    Option("--report", "FILE", "draw each protein's domains along its length, as an HTML page"),
    Option("--best-per-region", "", "of the domains that overlap in a protein, keep only the best",
           "overlapping domains:             only the best is kept"),
    Option("--acc", "", "show accessions where there are any, not names", "prefer accessions over names:    yes"),
    Option("--noali", "", "leave alignments out of the main output", "show alignments in output:       no"),
    Option("--notextw", "", "let lines be of any length", "max ASCII text line length:      unlimited"),
    Option("--textw", "WIDTH", "wrap lines at this width, 120 or more", "max ASCII text line length:      {}", "120"),
    Option("--seq_limit", "N", "keep only the best N hits of each query", "set max sequence hits to return: {}"),
    Option("-E", "X", "hits with an E-value of at most X", "sequence reporting threshold:    E-value <= {:g}", "10.0"),
    Option("-T", "X", "hits that score at least X bits", "sequence reporting threshold:    score >= {:g}"),
    Option("--domE", "X", "domains with a c-Evalue of at most X",
           "domain reporting threshold:      E-value <= {:g}", "10.0"),
    Option("--domT", "X", "domains that score at least X bits", "domain reporting threshold:      score >= {:g}"),
    Option("--incE", "X", "hits with an E-value of at most X",
           "sequence inclusion threshold:    E-value <= {:g}", "0.01"),
    Option("--incT", "X", "hits that score at least X bits", "sequence inclusion threshold:    score >= {:g}"),
    Option("--incdomE", "X", "domains with a c-Evalue of at most X",
           "domain inclusion threshold:      E-value <= {:g}", "0.01"),
    Option("--incdomT", "X", "domains that score at least X bits", "domain inclusion threshold:      score >= {:g}"),
    Option("--cut_ga", "", "its gathering (GA) scores", "model-specific thresholding:     GA cutoffs"),
    Option("--cut_nc", "", "its noise (NC) scores", "model-specific thresholding:     NC cutoffs"),
    Option("--cut_tc", "", "its trusted (TC) scores", "model-specific thresholding:     TC cutoffs"),
    Option("--thresholds", "FILE", "its score in this table: KOfam's ko_list, or names and scores",
           "model-specific thresholding:     {}"),
    Option("--cut_fallback", "", "let the thresholds above judge the models that have no cutoff",
           "models without a cutoff:         judged by the other thresholds"),
    Option("--max", "", "use no filter: slow, and most sensitive",
           "Max sensitivity mode:            on [all heuristic filters off]"),
    Option("--F1", "X", "the largest P-value that passes MSV", "MSV filter P threshold:       <= {:g}", "0.02"),
    Option("--F2", "X", "the largest P-value that passes Viterbi", "Vit filter P threshold:       <= {:g}", "1e-3"),
    Option("--F3", "X", "the largest P-value that passes Forward", "Fwd filter P threshold:       <= {:g}", "1e-5"),
    Option("--nobias", "", "skip the filter for biased composition", "biased composition HMM filter:   off"),
    Option("--nonull2", "", "don't correct scores for biased composition", "null2 bias corrections:          off"),
    Option("-Z", "X", "compute E-values as if X targets were searched", "sequence search space set to:    {:.0f}"),
    Option("--domZ", "X", "compute c-Evalues as if X targets were reported", "domain search space set to:      {:.0f}"),
    Option("--seed", "N", "for sampling domains; 0 picks one at random", "random number seed set to:       {}", "42"),
    Option("--qformat", "FORMAT", "the queries' format, which is otherwise recognised",
           "query <seqfile> format asserted: {}"),
    Option("--tformat", "FORMAT", "the database's format, which is otherwise recognised",
           "target <seqdb> format asserted:  {}"),
    Option("--cpu", "N", "the same as --threads, but 0 means 1", "number of worker threads:        {}", "2"),
)
# fmt: on

OPTIONS = {option.flag: option for option in _SHARED}
"""The options that several commands take. One that words a line otherwise uses `OPTIONS[flag]._replace(line=...)`."""

OF_SCANS = (
    *(
        OPTIONS[flag]._replace(line=OPTIONS[flag].line.replace("sequence", "profile").replace(": ", ":  "))
        for flag in ("-E", "-T", "--incE", "--incT")
    ),
    OPTIONS["--qformat"]._replace(line="input seqfile format asserted:   {}"),
    OPTIONS["--cpu"]._replace(line="multithread parallelization:     {} workers", default="0"),
)
"""The options whose lines differ where the targets are models."""


def pick(flags: str, *own: Option) -> tuple[Option, ...]:
    """Look up the space-separated `flags`, first among a command's `own` options and then in `OPTIONS`."""
    known = OPTIONS | {option.flag: option for option in own}
    return tuple(known[flag] for flag in flags.split())


def thresholds(*own: Option) -> Groups:
    """The groups that every search has, for what is reported and what is included."""
    return {
        "what is reported": pick("-E -T --domE --domT", *own),
        "what is included (counted as significant)": pick("--incE --incT --incdomE --incdomT", *own),
    }


CUTOFFS: Groups = {
    "each model's own cutoffs, in place of the thresholds above": pick(
        " ".join([*CUTOFF_FLAGS, "--thresholds", "--cut_fallback"])
    )
}
FILTERS: Groups = {"filters": pick("--max --F1 --F2 --F3 --nobias")}


def add_to(parser: Parser, groups: Groups) -> None:
    """Add the options to the parser. They are parsed as text, which the output repeats, and `Given` converts them."""
    parser.check_values = lambda parsed: Given(parsed, groups)
    for title, options in groups.items():
        add = parser.add_argument_group(title).add_argument
        for flag, value, text, _, default in options:
            if not value:
                add(flag, dest=flag, action="store_const", const="", help=text)
            else:
                shown = default and flag != "--cpu"  # HMMER's default there holds only under HMMER's names
                add(flag, dest=flag, metavar=value, help=f"{text} (default: {default})" if shown else text)


class Given(dict[str, Any]):
    """The values of the options that a command line has, by flag, in the table's order.

    If the table has --cpu, making one also sets `parsed.threads`.
    """

    def __init__(self, parsed: argparse.Namespace, groups: Groups) -> None:
        table = {option.flag: option for options in groups.values() for option in options}
        texts = {flag: getattr(parsed, flag) for flag in table}
        names = {}
        if "--cpu" in table and parsed.linked and texts["--cpu"] is parsed.threads is None:
            # Pipelines start many of HMMER's commands at once, and count on each taking few threads.
            texts["--cpu"] = os.environ.get("HMMER_NCPU") or None
            names["--cpu"] = "HMMER_NCPU"
            if texts["--cpu"] is None:
                parsed.threads = max(1, int(table["--cpu"].default or 0))
        self._texts = [(table[flag], text) for flag, text in texts.items() if text is not None]
        for option, text in self._texts:
            try:
                self[option.flag] = _READERS.get(option.value, str)(text) if option.value else True
            except argparse.ArgumentTypeError as error:
                raise InputError(f"{names.get(option.flag, option.flag)} {error}") from None
        self.refuse_together(*CUTOFF_FLAGS)
        self.refuse_together("--notextw", "--textw")
        if "--cpu" in self:
            if parsed.threads is not None:
                raise InputError("--cpu and --threads can't be used together")
            parsed.threads = max(1, self["--cpu"])

    def refuse_together(self, *exclusive: str) -> None:
        if len(clash := [flag for flag in exclusive if flag in self]) > 1:
            raise InputError(f"{clash[0]} and {clash[1]} can't be used together")

    def words(self) -> Iterator[str]:
        """The options as they would be typed in full."""
        return (f"{option.flag} {text}" if option.value else option.flag for option, text in self._texts)

    def keywords(self, names: Iterable[str]) -> dict[str, Any]:
        """The values that the command line gives to these keywords of the library."""
        return {name: CUTOFF_FLAGS.get(flag, self[flag]) for name in names if (flag := self.flag(name)) in self}

    def flag(self, keyword: str) -> str:
        """The option that stands for a keyword of the library."""
        if keyword == "cutoff":
            return next((flag for flag in CUTOFF_FLAGS if flag in self), "")
        if keyword in _WITH_UNDERSCORES:  # these follow HMMER's spelling
            return f"--{keyword}"
        return f"-{keyword}" if len(keyword) == 1 else f"--{keyword.replace('_', '-')}"

    def header(self) -> Iterator[str]:
        """The header's lines. As in HMMER, an option has one unless its text is that of its default."""
        for option, text in self._texts:
            if option.flag == "--seed" and self["--seed"] == 0:
                yield "random number seed:              one-time arbitrary"
            elif option.line and text != option.default:
                yield option.line.format(self[option.flag])
