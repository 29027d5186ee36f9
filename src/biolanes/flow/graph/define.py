"""Graphs in the style of Concurrent Collections: pure steps, write-once items, and tags that say which steps exist."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from biolanes.flow.graph.items import Count, GraphError, Item, Items, Reduction, spread
from biolanes.flow.jobs import label, name_of
from biolanes.flow.runtime import scope_for

if TYPE_CHECKING:
    from biolanes.flow.places import Place
    from biolanes.flow.runtime import Devices

TagFunction = Callable[..., Item | Iterable[Item] | None]
"""From a tag, whose parts are separate arguments if it is a tuple, to one item or several."""

Mentions = tuple[Sequence[Item], Sequence[Item], Sequence[Item], bool]
"""An instance's inputs, in the order of its arguments; those of them that it consumes; its outputs; and whether its
result is that one output's value and not a sequence of values."""

EMITTED: ContextVar[tuple[Graph, list[tuple[Step, Hashable]]] | None] = ContextVar("emitted", default=None)


@dataclass(eq=False, repr=False)
class Step:
    """A function of a graph, with what it reads and writes. `Graph.step` makes one, and describes the fields."""

    graph: Graph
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
    inner: Graph | None = None

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    def __repr__(self) -> str:
        return f"<step {self.name}>"

    def emit(self, tags: Iterable[Hashable]) -> None:
        """From inside a step that was made with `emits=True`, prescribe this step for more tags."""
        emitted = EMITTED.get()
        if emitted is None or emitted[0] is not self.graph:
            raise GraphError(f"{self.name}.emit can be called only by a step of its graph that has emits=True")
        emitted[1].extend((self, tag) for tag in tags)

    def mentions(self, tag: Hashable) -> Mentions:
        parts = tag if isinstance(tag, tuple) else (tag,)
        try:
            inputs: Any = self.reads(*parts) if self.reads else ()
            if type(inputs) is not list:
                inputs = _listed(inputs)
            consumed: Sequence[Item] = ()
            if self.consumes:
                consumed = _listed(self.consumes(*parts))
                inputs = [item for item in consumed if item not in inputs] + inputs
            outputs = self.writes(*parts) if self.writes else None
            for item in inputs:
                if type(item) is not Item:
                    _listed(inputs)
            if type(outputs) is Item:
                return inputs, consumed, (outputs,), True
            return inputs, consumed, _listed(outputs), False
        except Exception as error:
            error.add_note(f"in the tag functions of step {label(self.name, tag)}")
            raise

    def place_for(self, tag: Hashable) -> Place | None:
        return spread(self.place, tag) if callable(self.place) else self.place


def _listed(items: Any) -> list[Item]:
    if items is None:
        return []
    listed = list(items) if isinstance(items, Iterable) and type(items) is not Item else [items]
    for item in listed:
        if type(item) is not Item:
            raise GraphError(f"{item!r} is not an item; name one as collection[tag]")
    return listed


class Graph:
    """Steps and item collections. A graph holds no data, so it can be run many times, also at once."""

    def __init__(self, name: str = "graph") -> None:
        self.name = name
        self.collections: list[Items] = []
        self.steps: list[Step] = []

    def items(self, name: str, *, readers: Count | None = None) -> Items:
        """Add a collection of items.

        An item is freed after its last read. To know which read that is, a run first looks through all its tags. If
        every collection gives `readers`, the most reads that an item can have (or a function from its tag to that),
        tags are pulled only as they are needed. Where steps emit tags, only `readers` can tell.
        """
        self.collections.append(Items(name, readers))
        return self.collections[-1]

    def reduction(
        self, name: str, combine: Callable[[Any, Any], Any], *, parts: Count, readers: Count | None = None
    ) -> Reduction:
        """Add a collection in which each item is `parts` contributions, combined in the order of their numbers."""
        reduction = Reduction(name, combine, parts, readers)
        self.collections.append(reduction)
        return reduction

    def step(
        self,
        *,
        reads: TagFunction | None = None,
        writes: TagFunction | None = None,
        consumes: TagFunction | None = None,
        emits: bool = False,
        retries: int = 0,
        place: Place | Callable[..., Place | None] | None = None,
        portable: bool = False,
        cost: Callable[..., float] | None = None,
        name: str | None = None,
    ) -> Callable[[Callable[..., Any]], Step]:
        """Decorate `function(tag, *values)`, which must not change what it reads. Arrays come to it read-only.

        Args:
            reads: The items whose values the step is given.
            writes: The item that the step's result becomes; or a list of items, and it returns a value for each.
            consumes: Items that the step may change. It gets the item's own buffer if it is the last reader, and
                otherwise a copy. Those that `reads` doesn't list are passed first.
            emits: Whether it may call `Step.emit`.
            retries: How many more times to try if it raises.
            place: Where it should run, or a function from its tag to that.
            portable: Whether a device may run it.
            cost: From its tag to its work, in any unit, for sharing portable steps between the CPU and devices.
            name: What errors and traces call it; by default the function's name.
        """

        def add(function: Callable[..., Any]) -> Step:
            called = name or name_of(function)
            step = Step(self, function, called, reads, writes, consumes, emits, retries, place, portable, cost)
            self.steps.append(step)
            return step

        return add

    def nest(self, inner: Graph, **options: Any) -> Callable[[Callable[..., Mapping[str, Any]]], Step]:
        """Decorate a step that is a run of `inner`, on the same workers. The options are those of `step`.

        The function returns the arguments of `inner.run`. The items that it wants become the step's outputs.
        """

        def add(plan: Callable[..., Mapping[str, Any]]) -> Step:
            def run_inner(tag: Hashable, *values: Any) -> Any:
                results = inner.run(**plan(tag, *values))
                return results[0] if len(results) == 1 and step.mentions(tag)[3] else results

            step = self.step(**{"name": name_of(plan), **options})(run_inner)
            step.inner = inner
            return step

        return add

    def run(
        self,
        items: Mapping[Item, Any] | None = None,
        tags: Mapping[Step, Iterable[Hashable]] | None = None,
        want: Iterable[Item] = (),
        *,
        ahead: int | None = None,
        threads: int | None = None,
        device: Devices = "auto",
    ) -> list[Any]:
        """Run each step once for each of its tags, and return the values of the items in `want`, in order.

        Args:
            items: The items that exist at the start.
            ahead: Steps that make more items than they use up, such as readers, wait while this many items are
                in memory; by default four for each worker. The limit rises if the graph can't go on otherwise.

        Raises:
            GraphError: For a double write, a missing item or a cycle.
        """
        from biolanes.flow.graph.execute import Execution

        given = dict(items or {})
        prescribed = dict(tags or {})
        _listed(given)
        for step in prescribed:
            if step not in self.steps:
                raise GraphError(f"tags are given for {step!r}, which is not a step of this graph")
        return Execution(scope_for(threads, device), self, given, _listed(want), ahead).complete(prescribed)

    def to_dot(self, tags: Mapping[Step, Iterable[Hashable]] | None = None) -> str:
        """The graph in Graphviz's language: its steps and collections, or given `tags`, each step and item."""
        from biolanes.flow.graph.dot import to_dot

        return to_dot(self, tags)
