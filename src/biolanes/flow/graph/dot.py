"""Draws a graph in Graphviz's DOT language: steps are ellipses and items are boxes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from types import CodeType

from biolanes.flow.graph.define import Graph, Step
from biolanes.flow.graph.items import Items
from biolanes.flow.jobs import label


def to_dot(graph: Graph, tags: Mapping[Step, Iterable[Hashable]] | None) -> str:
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
                inputs, _, outputs, _ = step.mentions(tag)
                for item in inputs:
                    self.lines.append(f"{self.node(item, repr(item), 'box')} -> {instance};")
                for item in outputs:
                    shown = item if item[0].total is None else item[0].total[item[1][0]]
                    self.lines.append(f"{instance} -> {self.node(shown, repr(shown), 'box')};")

    def add_collections(self, graph: Graph, path: tuple[Hashable, ...]) -> None:
        """`path` leads through the nesting to `graph`, which may be nested twice, or in itself."""
        names: dict[object, str] = {each: self.node((path, each), each.name, "box") for each in graph.collections}
        names |= {step: self.node((path, step), step.name, "ellipse") for step in graph.steps}
        for step in graph.steps:
            for source in _named_by(Items, step.reads, step.consumes):
                self.lines += [f"{names[source]} -> {names[step]};"] if source in names else []
            for target in _named_by(Items, step.writes):
                self.lines += [f"{names[step]} -> {names[target]};"] if target in names else []
            for emitted in _named_by(Step, step.function) if step.emits else ():
                self.lines += [f"{names[step]} -> {names[emitted]} [style=dashed];"] if emitted in names else []
            if step.inner is not None and step.inner not in path:
                self.lines.append(f"subgraph cluster_{names[step]} {{ label={_quoted(step.inner.name)}; {names[step]};")
                self.add_collections(step.inner, (*path, step, step.inner))
                self.lines.append("}")


def _named_by(kind: type, *functions: object) -> list[object]:
    """The objects of a kind that the functions' code refers to. With no tags to call them on, that is all we know."""
    found = [value for function in functions for value in _references(function, set()) if isinstance(value, kind)]
    return list(dict.fromkeys(found))


def _references(value: object, seen: set[int]) -> Iterator[object]:
    if id(value) in seen:
        return
    seen.add(id(value))
    yield value
    inner: list[object] = [getattr(value, "__self__", None)]
    if isinstance(code := getattr(value, "__code__", None), CodeType):
        variables = getattr(value, "__globals__", {})
        inner += [variables.get(name) for name in _global_names(code)]
        inner += getattr(value, "__defaults__", None) or ()
        for cell in getattr(value, "__closure__", None) or ():
            with suppress(ValueError):  # not yet assigned
                inner.append(cell.cell_contents)
    for each in inner:
        yield from _references(each, seen)


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;").replace("\n", "\\n")
    return f'"{escaped}"'
