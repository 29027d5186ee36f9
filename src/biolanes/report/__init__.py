"""The self-contained HTML page and the plot style that every toolkit's report shares.

A report is a list of `Section`s, each holding blocks: `Scores`, `Table`, `Notes` and `Pictures`. Every string is shown
as text, whatever it holds, and the page loads nothing and runs nothing.
"""

from biolanes.exports import lazily

__getattr__, __dir__, __all__ = lazily(__name__)
