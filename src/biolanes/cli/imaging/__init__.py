"""The commands of the imaging pipeline."""

import contextlib
import sys
from importlib import import_module


def import_nibabel_alone() -> None:
    """Import nibabel without pydicom, which it would load for a kind of header extension that no command reads.

    That takes a third of a small job's time. Only the command's own process may do this, before it has threads.
    """
    if "pydicom" in sys.modules:
        return
    sys.modules["pydicom"] = None  # type: ignore[assignment]
    try:
        with contextlib.suppress(ImportError):  # a command that needs it says how to install it
            import_module("nibabel")
    finally:
        del sys.modules["pydicom"]
