"""Profile-HMM search of protein and nucleotide sequences, with HMMER 3.4's results."""

from biolanes.exports import lazily

__getattr__, __dir__, __all__ = lazily(__name__)
