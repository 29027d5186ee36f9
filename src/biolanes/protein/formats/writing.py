"""What the writers share. They work in bytes, because HMMER's columns are measured in bytes."""

from collections.abc import Iterable

from biolanes import __version__

HMMER_VERSION = "3.4"
HMMER_DATE = "Aug 2023"
RULE = "#" + " -" * 36 + "\n"


def banner(program: str, purpose: str) -> str:
    """Pipelines read the format's version from the second line, of the output and of the help alike."""
    return (
        f"# {program} :: {purpose}\n"
        f"# HMMER {HMMER_VERSION} ({HMMER_DATE}); http://hmmer.org/\n"
        f"# This is biolanes {__version__}, an independent program that reproduces that version's results.\n"
        "# Distributed under the BSD 3-Clause licence.\n" + RULE
    )


def encode(text: str) -> bytes:
    """The bytes that the text was read from, whatever their encoding."""
    return text.encode(errors="surrogateescape")


def widest(texts: Iterable[str], least: int) -> int:
    """The width of a column that holds these."""
    return max([least, *(len(text if text.isascii() else encode(text)) for text in texts)])


def shorten(text: bytes, width: int | None) -> bytes:
    """At most `width` bytes of the text. Half a character is not left behind: parsers would fail to decode it."""
    if width is None or len(text) <= width:
        return text
    end = width
    while end > width - 3 and text[end] & 0xC0 == 0x80:
        end -= 1
    return text[: end if text[end] >= 0xC0 else width]


def one_line(text: str) -> str:
    """A path or a command line that can't break out of its comment."""
    return text.replace("\n", "\\n").replace("\r", "\\r")
