"""The steps of a graph, and the items that each of their instances reads and writes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from biolanes.flow.graph.items import GraphError, Item, Items, call_with_tag
from biolanes.flow.jobs import label
from biolanes.flow.places import Place

TagFunction = Callable[..., Item | Iterable[Item] | None]
"""From a tag, whose parts are separate arguments if it is a tuple, to one item or several."""

Dependences = tuple[Sequence[Item], Sequence[Item], Sequence[Item], bool]
"""The four things that the tag functions say of one instance of a step.

They are its inputs, in the order of its arguments; the inputs that it consumes; its outputs; and whether it returns one
output's value and not a sequence. It is a plain tuple because one is made for every instance.
"""

EMITTED: ContextVar[tuple[GraphSpec, list[tuple[Step, Hashable]]] | None] = ContextVar("emitted", default=None)
"""While a step that may emit is running: its graph, and the instances that it has prescribed so far."""


class GraphSpec:
    """A graph's item collections and steps. `Graph` adds the methods that build it and run it."""

    def __init__(self, name: str = "graph") -> None:
        self.name = name
        self.collections: list[Items] = []
        self.steps: list[Step] = []


@dataclass(eq=False, repr=False)
class Step:
    """A function of a graph, with what it reads and writes. `Graph.step` makes one, and describes the fields."""

    graph: GraphSpec
    function: Callable[..., Any]
    name: str
    reads: TagFunction | None = None
    writes: TagFunction | None = None
    consumes: TagFunction | None = None
    emits: bool = False
    retries: int = 0
    place: Place | Callable[..., Place | None] | None = None
    portable: bool = False
    cost: Callable[..., float] | None = None
    inner: GraphSpec | None = None

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    def __repr__(self) -> str:
        return f"<step {self.name}>"

    def emit(self, tags: Iterable[Hashable]) -> None:
        """From inside a step that was made with `emits=True`, prescribe this step for more tags."""
        graph, emitted = EMITTED.get() or (None, [])
        if graph is not self.graph:
            raise GraphError(f"{self.name}.emit can be called only by a step of its graph that has emits=True")
        emitted.extend((self, tag) for tag in tags)

    def dependences(self, tag: Hashable) -> Dependences:
        """Call the tag functions for one instance."""
        parts = tag if isinstance(tag, tuple) else (tag,)
        try:
            inputs: Any = self.reads(*parts) if self.reads else ()
            if type(inputs) is not list:
                inputs = as_items(inputs)
            consumed: Sequence[Item] = ()
            if self.consumes:
                consumed = as_items(self.consumes(*parts))
                inputs = [item for item in consumed if item not in inputs] + inputs
            outputs = self.writes(*parts) if self.writes else None
            for item in inputs:
                if type(item) is not Item:
                    as_items(inputs)
            if type(outputs) is Item:
                return inputs, consumed, (outputs,), True
            return inputs, consumed, as_items(outputs), False
        except Exception as error:
            error.add_note(f"in the tag functions of step {label(self.name, tag)}")
            raise

    def place_for(self, tag: Hashable) -> Place | None:
        return call_with_tag(self.place, tag) if callable(self.place) else self.place


def as_items(items: Any) -> list[Item]:
    """None, one item or several, as a list. Anything else is a `GraphError`."""
    if items is None:
        return []
    listed = list(items) if isinstance(items, Iterable) and type(items) is not Item else [items]
    for item in listed:
        if type(item) is not Item:
            raise GraphError(f"{item!r} is not an item; name one as collection[tag]")
    return listed
