"""Graphs in the style of Concurrent Collections: pure steps, write-once items, and tags that say which steps exist."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from biolanes.flow.graph.items import Count, GraphError, Item, Items, Reduction
from biolanes.flow.graph.steps import GraphSpec, Step, TagFunction, as_items
from biolanes.flow.jobs import name_of
from biolanes.flow.scopes import scope_for

if TYPE_CHECKING:
    from biolanes.flow.places import Place
    from biolanes.flow.scopes import Devices


class Graph(GraphSpec):
    """Steps and item collections. A graph holds no data, so it can be run many times, also at once."""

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
                *_, single = step.dependences(tag)
                return results[0] if single and len(results) == 1 else results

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
        as_items(given)
        for step in prescribed:
            if step not in self.steps:
                raise GraphError(f"tags are given for {step!r}, which is not a step of this graph")
        return Execution(scope_for(threads, device), self, given, as_items(want), ahead).complete(prescribed)

    def to_dot(self, tags: Mapping[Step, Iterable[Hashable]] | None = None) -> str:
        """The graph in Graphviz's language: its steps and collections, or with `tags` each instance and its edges."""
        from biolanes.flow.graph.dot import to_dot

        return to_dot(self, tags)
