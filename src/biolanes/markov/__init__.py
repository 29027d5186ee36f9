"""Hidden Markov models with any transition matrix, over many sequences at once. docs/markov.md is the manual."""

from biolanes.exports import lazily

__getattr__, __dir__, __all__ = lazily(__name__)
