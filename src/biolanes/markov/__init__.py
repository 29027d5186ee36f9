"""Hidden Markov models with any transition matrix, over many sequences at once. docs/markov.md is the manual."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from biolanes.markov.decoding import viterbi
    from biolanes.markov.smoothing import forward, posteriors
    from biolanes.markov.training import Fit, baum_welch

__all__ = ["Fit", "baum_welch", "forward", "posteriors", "viterbi"]

_HOMES = {
    "Fit": "training",
    "baum_welch": "training",
    "forward": "smoothing",
    "posteriors": "smoothing",
    "viterbi": "decoding",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
