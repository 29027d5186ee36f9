"""The runtime: dataflow graphs, ordered maps and kernel launches, spread over cores and devices.

`map`, `stream` and `launch` cover most needs; `Graph` states any other dependences. Inside a `Runtime` they all
share one set of workers.
"""

from typing import TYPE_CHECKING

from biolanes.exports import lazily
from biolanes.flow.budget import default_threads
from biolanes.flow.runtime import Runtime
from biolanes.flow.streams import map, stream

if TYPE_CHECKING:
    from biolanes.flow.bars import progress
    from biolanes.flow.coarse import distribute
    from biolanes.flow.device import Device, current_device, empty, resident, to_host
    from biolanes.flow.graph import Graph, Step
    from biolanes.flow.inputs import File
    from biolanes.flow.items import GraphError, Item, Items, Reduction
    from biolanes.flow.launching import launch
    from biolanes.flow.places import Place, machine
    from biolanes.flow.tiles import Tiles

_HOMES = {
    "bars": ("progress",),
    "coarse": ("distribute",),
    "device": ("Device", "current_device", "empty", "resident", "to_host"),
    "graph": ("Graph", "Step"),
    "inputs": ("File",),
    "items": ("GraphError", "Item", "Items", "Reduction"),
    "launching": ("launch",),
    "places": ("Place", "machine"),
    "tiles": ("Tiles",),
}

__all__ = [
    "Device",
    "File",
    "Graph",
    "GraphError",
    "Item",
    "Items",
    "Place",
    "Reduction",
    "Runtime",
    "Step",
    "Tiles",
    "current_device",
    "default_threads",
    "distribute",
    "empty",
    "launch",
    "machine",
    "map",
    "progress",
    "resident",
    "stream",
    "to_host",
]

__getattr__, __dir__ = lazily(__name__, _HOMES)
