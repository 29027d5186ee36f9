"""Dense linear algebra in place of `numpy.linalg`: stacks of small matrices, one in each lane, and large ones.

Every routine for stacks takes `errors`, `method`, `threads` and `device`. docs/linalg.md is the manual.
"""

from biolanes.exports import lazily

__getattr__, __dir__, __all__ = lazily(__name__)
