"""Random damage to files, for fuzzing the readers."""

import subprocess
import sys
from os import environ
from pathlib import Path

ROOT = Path(__file__).parents[3]

_TROUBLE = [
    *(bytes([byte]) for byte in b"\0\1\t\n\r #*-./09;>e~\xef\xff"),
    *(b"\n//\n", b"\n>", b"\xef\xbb\xbf", b"\nID   ", b"\nDE   ", b"\nSQ   ", b"\nLOCUS ", b"\nORIGIN", b"\nHMM "),
    *(b"\nDEFINITION ", b"9" * 30, b"1e999", b"A" * 200, b"\nLENG  1\n", b"\nALPH  DNA\n", b"\n#=GS a DE b\n"),
]


def damaged(content, rng):
    """The content with a few pieces cut off, dropped, repeated or inserted."""
    for _ in range(rng.randint(1, 3)):
        at, size = rng.randint(0, len(content)), rng.choice([0, 1, 1, 5, 80])
        before, piece, after = content[:at], content[at : at + size], content[at + size :]
        content = rng.choices(
            [before, before + after, before + piece * 2 + after, before + rng.choice(_TROUBLE) + after], [1, 2, 1, 6]
        )[0]
    return content


def run_checked(function, *arguments):
    """Call a function of a test module in a process whose kernels check their bounds."""
    program = f"import sys, runpy; runpy.run_path(sys.argv[1])[{function.__name__!r}](*sys.argv[2:])"
    command = [sys.executable, "-c", program, function.__code__.co_filename, *map(str, arguments)]
    environment = environ | {"BIOLANES_CHECK": "1"}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=300)
