"""Parses options as people type them."""

import re
from collections.abc import Sequence

from biolanes.errors import InputError


def chosen(name: str, value: str, choices: Sequence[str]) -> str:
    """Returns the choice that `value` names, in any letter case."""
    if str(value).lower() not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value.lower()


def numbers(text: str) -> list[float]:
    """Parses numbers that are separated by commas, semicolons or spaces, and may stand in brackets."""
    return [float(part) for part in re.findall(r"[^\s,;()\[\]]+", text)]
