"""Finds the package's kernels, so that they can be compiled ahead of use."""

import importlib
from collections.abc import Iterator
from pathlib import Path

from biolanes.lanes.kernel import Kernel

_PACKAGE = Path(__file__).parent.parent


def toolkits() -> list[str]:
    return sorted(folder.parent.name for folder in _PACKAGE.glob("*/kernels"))


def kernels(toolkit: str) -> Iterator[Kernel]:
    """The kernels of the modules in a toolkit's `kernels` package."""
    for path in sorted((_PACKAGE / toolkit / "kernels").glob("[!_]*.py")):
        module = importlib.import_module(f"biolanes.{toolkit}.kernels.{path.stem}")
        for value in vars(module).values():
            if isinstance(value, Kernel) and value.function.__module__ == module.__name__:
                yield value
