"""Hidden Markov models with any transition matrix, over many sequences at once. docs/markov.md is the manual."""

from typing import TYPE_CHECKING

from biolanes.exports import lazily

if TYPE_CHECKING:
    from biolanes.markov.decoding import viterbi
    from biolanes.markov.smoothing import forward, posteriors
    from biolanes.markov.training import Fit, baum_welch

__all__ = ["Fit", "baum_welch", "forward", "posteriors", "viterbi"]

_HOMES = {
    "decoding": ("viterbi",),
    "smoothing": ("forward", "posteriors"),
    "training": ("Fit", "baum_welch"),
}

__getattr__, __dir__ = lazily(__name__, _HOMES)
