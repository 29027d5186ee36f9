"""The options that nhmmer and nhmmscan share."""

from biolanes.cli.hmmer.hmmer_options import CUTOFF_FLAGS, OPTIONS, Groups, Option, pick

# fmt: off
SHARED = (
    Option("--dfamtblout", "FILE", "write the hits in Dfam's layout", "hits output in Dfam format:      {}"),
    OPTIONS["--tsv"]._replace(help="write the hits as tab-separated values with a header row"),
    OPTIONS["--tsvali"]._replace(help="add each hit's alignment to --tsv"),
    OPTIONS["--max"]._replace(help="use no filter but the first: slow, and most sensitive"),
    OPTIONS["--F2"]._replace(default="3e-3"),
    OPTIONS["--F3"]._replace(default="3e-5"),
    Option("--B1", "N", "the most residues whose bias counts for SSV", "biased comp SSV window len:      {}", "110"),
    Option("--B2", "N", "the same for Viterbi", "biased comp Viterbi window len:  {}", "240"),
    Option("--B3", "N", "the same for Forward", "biased comp Forward window len:  {}", "1000"),
    Option("--bgfile", "FILE", "the background's frequencies of bases", "file with custom bg probs:       {}"),
    Option("--watson", "", "search only the top strand", "search only top strand:          on"),
    Option("--crick", "", "search only the bottom strand", "search only bottom strand:       on"),
    Option("--w_beta", "X", "the share of a model's matches that may be longer than a window",
           "window length beta value:        {:g}"),
    Option("--w_length", "N", "the length of a window", "window length :                  {}"),
)
# fmt: on

CUTOFFS: Groups = {"each model's own cutoffs, in place of the thresholds above": pick(" ".join(CUTOFF_FLAGS))}
UNUSED = tuple(Option(flag, "X", "has no effect") for flag in ("--domE", "--domT", "--incdomE", "--incdomT", "--domZ"))
"""HMMER takes these and does nothing with them."""


def thresholds(*own: Option) -> Groups:
    return {
        "what is reported": pick("-E -T", *own),
        "what is included (counted as significant)": pick("--incE --incT", *own),
    }
