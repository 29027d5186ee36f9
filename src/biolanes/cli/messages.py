"""What commands say on standard error."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from biolanes import InputWarning

_PACKAGES = {
    "report": "jinja2 matplotlib pandas",
    "cuda12": "cupy",
    "cluster": "cryptography dask distributed",
    "imaging": "h5py nrrd pydicom pywt",
    "pathology": "PIL imagecodecs pyarrow roifile shapely tifffile zarr",
}
EXTRAS = {package: extra for extra, packages in _PACKAGES.items() for package in packages.split()}
"""The extra that installs each optional package."""


def say(message: str) -> None:
    """Print one line. Control characters from a user's file are shown, not sent to the terminal."""
    shown = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in message)
    print(f"biolanes: {shown}", file=sys.stderr, flush=True)


def describe(error: Exception) -> str:
    """The cause of an error, in one line."""
    if isinstance(error, ModuleNotFoundError):
        package = (error.name or "").partition(".")[0]
        return f"this needs {package}, which is not installed. Run: {_install_command(EXTRAS.get(package))}"
    if isinstance(error, MemoryError):
        return "there is not enough memory for this input"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def _install_command(extra: str | None) -> str:
    """biolanes is installed by path: the name on PyPI is not ours."""
    import shlex

    checkout = os.path.abspath(os.path.join(__file__, *[os.pardir] * 4))
    if not os.path.exists(os.path.join(checkout, "pyproject.toml")):
        checkout = "/path/to/biolanes"
    return shlex.join([sys.executable, "-m", "pip", "install", checkout + (f"[{extra}]" if extra else "")])


@contextmanager
def reporting(quiet: bool) -> Iterator[None]:
    """Turn warnings into single lines and, unless `quiet`, show the kernel compiler's notices."""
    from biolanes.lanes import notices

    with warnings.catch_warnings():
        warnings.simplefilter("always", InputWarning)
        warnings.showwarning = lambda message, *_: say(f"warning: {message}")
        before, notices.announce = notices.announce, (lambda _: None) if quiet else say
        try:
            yield
        finally:
            notices.announce = before
