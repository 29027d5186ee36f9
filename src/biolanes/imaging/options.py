"""Options as people type them."""

import re
from collections.abc import Sequence

from biolanes.errors import InputError


def chosen(name: str, value: str, choices: Sequence[str]) -> str:
    """One of the choices, in any letter case."""
    if str(value).lower() not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value.lower()


def numbers(text: str) -> list[float]:
    """With commas, semicolons or spaces between them, and perhaps in brackets."""
    return [float(part) for part in re.findall(r"[^\s,;()\[\]]+", text)]
