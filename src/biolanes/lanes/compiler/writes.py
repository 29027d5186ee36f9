"""Finds the arrays that a kernel may write, in its optimised IR.

Each address that is written to is followed back through offsets, choices, calls and local variables to its origins.
The order of the instructions is ignored, so a write counts even if no call would reach it. An address that can't be
followed may be any array's, and a foreign routine may write all that it is given.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

_ONLY_READS = re.compile(r"llvm\.(masked\.(load|gather|expandload)|prefetch|lifetime|assume|experimental\.noalias)")
_COPIES = re.compile(r"llvm\.mem(cpy|move)")
_UNKNOWN = "unknown"


def _is_address(value: Any) -> bool:
    """Whether it is an address, or a vector or structure with some."""
    return "ptr" in str(value.type)


class _PointsTo:
    """How addresses move through a module. An origin is an array, a local or global variable, or `_UNKNOWN`."""

    def __init__(self, module: Any, arrays: Mapping[Any, int]) -> None:
        self.arrays = arrays
        self.functions = {function.name: function for function in module.functions if not function.is_declaration}
        self.instructions: dict[Any, Any] = {}  # llvmlite shows an instruction's parts only where it is defined
        self.passed: dict[Any, list[Any]] = defaultdict(list)  # a parameter -> its arguments; a function -> its results
        self.targets: list[Any] = []  # the addresses that are written to
        self.stored: list[tuple[Any, Any]] = []  # (where, an address that is kept there)
        self.copied: list[tuple[Any, Any]] = []  # (to where, from where)
        self.held: dict[Any, set[Any]] = defaultdict(set)  # a variable -> the origins of the addresses in it
        for function in self.functions.values():
            for block in function.blocks:
                for instruction in block.instructions:
                    self._note(function, instruction)
        self._propagate()

    def _note(self, function: Any, instruction: Any) -> None:
        self.instructions[instruction] = instruction
        match instruction.opcode:
            case "store":
                value, address = instruction.operands
                self.targets.append(address)
                if _is_address(value):
                    self.stored.append((address, value))
            case "atomicrmw" | "cmpxchg":
                self.targets.append(next(instruction.operands))
            case "ret":
                self.passed[function] += filter(_is_address, instruction.operands)
            case "call":
                *arguments, callee = instruction.operands
                self._note_call(callee.name, arguments)

    def _note_call(self, name: str, arguments: list[Any]) -> None:
        if name in self.functions:
            for parameter, argument in zip(self.functions[name].arguments, arguments, strict=False):
                self.passed[parameter].append(argument)
        elif _COPIES.match(name):
            self.targets.append(arguments[0])
            self.copied.append((arguments[0], arguments[1]))
        elif not _ONLY_READS.match(name):
            self.targets += filter(_is_address, arguments)

    def _propagate(self) -> None:
        """Fills in `held`. A variable may be filled from another, so this repeats until nothing is added."""
        before = -1
        while before < (size := sum(map(len, self.held.values()))):
            before = size
            moves = [(address, self.origins([value])) for address, value in self.stored]
            moves += [(address, self._contents(source)) for address, source in self.copied]
            for address, origins in moves:
                for variable in self.origins([address]):
                    self.held[variable] |= origins

    def _contents(self, address: Any) -> set[Any]:
        return set().union(*(self.held[variable] for variable in self.origins([address])))

    def origins(self, addresses: list[Any]) -> set[Any]:
        found: set[Any] = set()
        pending = list(addresses)
        seen = set()
        while pending:
            if (value := pending.pop()) in seen:
                continue
            seen.add(value)
            instruction = self.instructions.get(value)
            if value in self.passed:
                pending += self.passed[value]
            elif value in self.arrays or instruction is None or instruction.opcode == "alloca":
                found.add(value)
            elif instruction.opcode == "load":
                found |= self._contents(next(instruction.operands))
            elif instruction.opcode == "call" and (callee := list(instruction.operands)[-1]) in self.passed:
                pending.append(callee)
            elif sources := list(filter(_is_address, instruction.operands)):
                pending += sources
            else:
                found.add(_UNKNOWN)
        return found


def written(module: Any, arrays: Mapping[Any, int]) -> list[int]:
    """`arrays` numbers the values that are the arrays' addresses. Gives the numbers of those that may be written."""
    analysis = _PointsTo(module, arrays)
    origins = analysis.origins(analysis.targets)
    return sorted(number for address, number in arrays.items() if address in origins or _UNKNOWN in origins)
