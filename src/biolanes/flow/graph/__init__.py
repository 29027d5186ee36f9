"""Dataflow graphs: their definition, their execution, and the lifetimes of their items."""
