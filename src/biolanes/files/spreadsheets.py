"""The cells of CSV and TSV files: text that a spreadsheet must not run as a formula, and paths."""

import os
import re

_SPACES = " \t-\r\x1c-\x1f\x85\xa0\u1680\u2000-\u200b\u2028\u2029\u202f\u205f\u3000\ufeff"
FORMULA = f"^([{_SPACES}]*[=+@-]| *[\t\r])"
"""The start of a cell that needs an apostrophe before it. Python and Arrow read this pattern alike."""

_starts_like_formula = re.compile(FORMULA).match


def as_text(cell: str) -> str:
    """The cell, with an apostrophe before it if a spreadsheet would take it for a formula."""
    return "'" + cell if _starts_like_formula(cell) else cell


def as_path(folder: str | os.PathLike[str], cell: str) -> str:
    """The path in a cell, from the table's folder. A backslash separates folders, unless a file has it in its name."""
    path = os.path.join(folder, cell)
    return path if os.path.lexists(path) else os.path.join(folder, cell.replace("\\", "/"))
