"""Draws a graph in Graphviz's DOT language: steps are ellipses and items are boxes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping

from biolanes.flow.graph.steps import GraphSpec, Step
from biolanes.flow.jobs import label


def to_dot(graph: GraphSpec, tags: Mapping[Step, Iterable[Hashable]] | None) -> str:
    drawing = _Drawing()
    if tags is None:
        drawing.add_collections(graph, (graph,))
    else:
        drawing.add_instances(tags)
    return "".join([f"digraph {_quoted(graph.name)} {{\n", *(f"  {line}\n" for line in drawing.lines), "}\n"])


class _Drawing:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.nodes: dict[Hashable, str] = {}

    def node(self, key: Hashable, text: str, shape: str) -> str:
        if key not in self.nodes:
            self.nodes[key] = f"n{len(self.nodes)}"
            self.lines.append(f"{self.nodes[key]} [label={_quoted(text)}, shape={shape}];")
        return self.nodes[key]

    def add_instances(self, tags: Mapping[Step, Iterable[Hashable]]) -> None:
        for step, each in tags.items():
            for tag in each:
                instance = self.node((step, tag), label(step.name, tag), "ellipse")
                inputs, _, outputs, _ = step.dependences(tag)
                for item in inputs:
                    self.lines.append(f"{self.node(item, repr(item), 'box')} -> {instance};")
                for item in outputs:
                    shown = item if item.collection.total is None else item.collection.total[item.tag[0]]
                    self.lines.append(f"{instance} -> {self.node(shown, repr(shown), 'box')};")

    def add_collections(self, graph: GraphSpec, path: tuple[Hashable, ...]) -> None:
        """Draw nodes only, since edges need tags. `path` is the nesting above `graph`, which may recur in it."""
        for collection in graph.collections:
            self.node((path, collection), collection.name, "box")
        for step in graph.steps:
            node = self.node((path, step), step.name, "ellipse")
            if step.inner is not None and step.inner not in path:
                self.lines.append(f"subgraph cluster_{node} {{ label={_quoted(step.inner.name)}; {node};")
                self.add_collections(step.inner, (*path, step, step.inner))
                self.lines.append("}")


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;").replace("\n", "\\n")
    return f'"{escaped}"'
