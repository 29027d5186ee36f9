"""The runtime: dataflow graphs, ordered maps and kernel launches, spread over cores and devices.

`map`, `stream` and `launch` cover most needs; `Graph` states any other dependences. Inside a `Runtime` they all
share one set of workers.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from biolanes.flow.bars import progress
from biolanes.flow.budget import default_threads
from biolanes.flow.launching import launch
from biolanes.flow.runtime import Runtime
from biolanes.flow.streams import map, stream

if TYPE_CHECKING:
    from biolanes.flow.graph import Graph, Step
    from biolanes.flow.items import GraphError, Item, Items, Reduction

# Loaded on first use, because a short command feels every module that it imports.
_LAZY = {
    "Graph": "graph",
    "GraphError": "items",
    "Item": "items",
    "Items": "items",
    "Reduction": "items",
    "Step": "graph",
}

__all__ = [
    "Graph",
    "GraphError",
    "Item",
    "Items",
    "Reduction",
    "Runtime",
    "Step",
    "default_threads",
    "launch",
    "map",
    "progress",
    "stream",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
    return value
