"""The options that say how models are made, which hmmbuild, phmmer and jackhmmer share."""

from biolanes.cli.hmmer.hmmer_options import Given, Groups, Option, pick
from biolanes.protein.builder.options import BuilderOptions, validate_builder_options

# fmt: off
_SHARED = (
    Option("--popen", "X", "the probability of opening a gap", "gap open probability:            {:f}", "0.02"),
    Option("--pextend", "X", "the probability of extending one", "gap extend probability:          {:f}", "0.4"),
    Option("--mx", "NAME", "BLOSUM45, 50, 62, 80 or 90, or PAM30, 70, 120 or 240",
           "subst score matrix (built-in):   {}", "BLOSUM62"),
    Option("--mxfile", "FILE", "a matrix in NCBI's layout", "subst score matrix (file):       {}"),
    Option("--fragthresh", "X", "a sequence with residues in at most X of the columns is a fragment",
           "define fragments if <= x*alen:   {:.3f}", "0.5"),
    Option("--wpb", "", "by position (the default)"),
    Option("--wgsc", "", "by a tree", "relative weighting scheme:       G/S/C"),
    Option("--wblosum", "", "by clusters", "relative weighting scheme:       BLOSUM filter"),
    Option("--wnone", "", "all the same", "relative weighting scheme:       none"),
    Option("--wid", "X", "the identity that joins clusters for --wblosum",
           "frac id cutoff for BLOSUM wgts:  {:f}", "0.62"),
    Option("--eent", "", "as many as give the wanted information (the default)"),
    Option("--eentexp", "", "likewise, but thinly covered columns are scaled down less"),
    Option("--eclust", "", "the number of clusters", "effective seq number scheme:     single linkage clusters"),
    Option("--enone", "", "the number of sequences", "effective seq number scheme:     none"),
    Option("--eset", "X", "X", "effective seq number:            set to {:f}"),
    Option("--ere", "X", "the least bits wanted for each node (default: 0.59, and 0.62 for nucleotides)",
           "minimum rel entropy target:      {:f} bits"),
    Option("--esigma", "X", "the least bits wanted in all", "entropy target sigma parameter:  {:f} bits", "45.0"),
    Option("--eid", "X", "the identity that joins clusters for --eclust",
           "frac id cutoff for --eclust:     {:f}", "0.62"),
    Option("--pnone", "", "none: use the observed frequencies", "prior scheme:                    none"),
    Option("--plaplace", "", "add 1 to every count", "prior scheme:                    Laplace +1"),
    Option("--EmL", "N", "the length of the sequences for MSV", "seq length, MSV Gumbel mu fit:   {}", "200"),
    Option("--EmN", "N", "their number", "seq number, MSV Gumbel mu fit:   {}", "200"),
    Option("--EvL", "N", "the length of the sequences for Viterbi", "seq length, Vit Gumbel mu fit:   {}", "200"),
    Option("--EvN", "N", "their number", "seq number, Vit Gumbel mu fit:   {}", "200"),
    Option("--EfL", "N", "the length of the sequences for Forward", "seq length, Fwd exp tau fit:     {}", "100"),
    Option("--EfN", "N", "their number", "seq number, Fwd exp tau fit:     {}", "200"),
    Option("--Eft", "X", "the share of their scores that is the tail", "tail mass for Fwd exp tau fit:   {:f}", "0.04"),
)
# fmt: on

BUILDING = {option.flag: option for option in _SHARED}

SCORING: Groups = {"the model of a query": pick("--popen --pextend --mx --mxfile", *_SHARED)}
WEIGHTS: Groups = {"the weights of sequences": pick("--wpb --wgsc --wblosum --wnone --wid", *_SHARED)}
ESTIMATION: Groups = {
    "the effective number of sequences": pick(
        "--eent --eentexp --eclust --enone --eset --ere --esigma --eid", *_SHARED
    ),
    "priors, in place of Dirichlet mixtures": pick("--pnone --plaplace", *_SHARED),
}
CALIBRATION: Groups = {"calibration on random sequences": pick("--EmL --EmN --EvL --EvN --EfL --EfN --Eft", *_SHARED)}

ALPHABETS = (
    Option("--amino", "", "protein", "input alignment is asserted as:  protein"),
    Option("--dna", "", "DNA", "input alignment is asserted as:  DNA"),
    Option("--rna", "", "RNA", "input alignment is asserted as:  RNA"),
)


def builder_options(given: Given) -> BuilderOptions:
    """The library's options for building models, from those of the command line."""
    return validate_builder_options({name: given.get(f"--{name}") for name in BuilderOptions._fields}, "--{}".format)


def alphabet(given: Given) -> str | None:
    """The name of the alphabet that the command line asserts."""
    given.refuse_together(*(option.flag for option in ALPHABETS))
    return next((option.flag[2:] for option in ALPHABETS if option.flag in given), None)
