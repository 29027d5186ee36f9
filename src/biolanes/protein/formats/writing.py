"""What the writers share. They work in bytes, because HMMER's columns are measured in bytes."""

from collections.abc import Iterable

from biolanes import __version__

HMMER_VERSION = "3.4"
HMMER_DATE = "Aug 2023"
RULE = "#" + " -" * 36 + "\n"


def banner(program: str, purpose: str) -> str:
    """The top of a program's output and help. Pipelines read the format's version from its second line."""
    return (
        f"# {program} :: {purpose}\n"
        f"# HMMER {HMMER_VERSION} ({HMMER_DATE}); http://hmmer.org/\n"
        f"# This is biolanes {__version__}, an independent program that reproduces that version's results.\n"
        "# Distributed under the BSD 3-Clause licence.\n" + RULE
    )


def encode(text: str) -> bytes:
    """Restore the bytes that the text was read from, even if they were not UTF-8."""
    return text.encode(errors="surrogateescape")


def widest(texts: Iterable[str], least: int) -> int:
    """The width in bytes of a column that holds these texts, and at least `least`."""
    return max([least, *(len(text if text.isascii() else encode(text)) for text in texts)])


def shorten(text: bytes, width: int | None) -> bytes:
    """Cut the text to at most `width` bytes, between characters: parsers would fail to decode half of one."""
    if width is None or len(text) <= width:
        return text
    end = width
    while end > width - 3 and text[end] & 0xC0 == 0x80:
        end -= 1
    return text[: end if text[end] >= 0xC0 else width]


def one_line(text: str) -> str:
    """Escape line breaks, so that a path or a command line stays inside its comment line."""
    return text.replace("\n", "\\n").replace("\r", "\\r")
