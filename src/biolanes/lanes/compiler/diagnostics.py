"""Reduces Numba's long report of a failure to its reason, some advice, and the lines of the user's source."""

import linecache
import re
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType

import numba

_NUMBA = Path(numba.__file__).parent

# A pattern that finds a common mistake in the reason, and what to do about it.
_ADVICE = {
    r"can't call (bool|not_)\(vector": (
        "A vector is neither true nor false. Use select(mask, x, y) in place of an `if`, any_of or all_of to branch, "
        "and &, | and ~ in place of `and`, `or` and `not`."
    ),
    r"can't call (min|max)\(.*vector": "Use minimum or maximum, or smallest or largest across the lanes.",
    r"can't call (array|empty|full|ones|zeros)(_like)?\(": "A kernel can't allocate. Use scratch or a Work argument.",
    r"can't call (?!getitem|setitem)\w+\(.*vector": "Vectors have only the operations of biolanes.lanes.",
    r"Cannot unify .*vector": "A variable keeps one type. Start a vector with splat(value, dtype).",
    r"Cannot cast vector": "This needs a scalar. Use store for a vector, or extract for one of its lanes.",
}


def _reason(report: str) -> str:
    if ours := re.search(r"TypingError: (.*)\n\s*raised from .*biolanes.lanes.compiler", report):
        return ours[1]
    if call := re.search(r"found for signature:\s*>>> (.*)", report):
        return "a kernel can't call " + re.sub(r"Literal\[\w+\]\((.*?)\)", r"\1", call[1])
    lines = (line.strip() for line in report.splitlines())
    first = next((line for line in lines if line and not line.startswith("Failed in ")), report)
    first = re.sub(r"'(\w+)\.\d+'", r"'\1'", first)  # Numba numbers each assignment to a variable
    return re.sub(r", defined at .*|: %.*", "", first)


def _places(error: BaseException) -> Iterator[tuple[str, int]]:
    """The file and line of the fault, and then those of the calls that led to it."""
    for path, line in re.findall(r"(?m)^\s*During: .* at (.+) \((\d+)\)$", str(error)):
        yield path, int(line)
    # An error that is not Numba's own has no such notes, but the frames of Numba's type inference know the place.
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for holder in (error, *(frame.f_locals.get("constraint") for frame in reversed(frames))):
        if (place := getattr(holder, "loc", None)) and place.line:
            yield place.filename, place.line


def explain(error: BaseException, function: FunctionType) -> str:
    """Why a kernel could not be compiled, and where."""
    reason = _reason(str(error))
    advice = [text for pattern, text in _ADVICE.items() if re.search(pattern, reason)]
    places = [place for place in dict.fromkeys(_places(error)) if not Path(place[0]).is_relative_to(_NUMBA)]
    lines = [reason, *advice[:1]]
    for path, line in places or [(function.__code__.co_filename, function.__code__.co_firstlineno)]:
        lines.append(f'  File "{path}", line {line}')
        lines.append(f"    {linecache.getline(path, line).strip()}")
    return "\n".join(lines)
