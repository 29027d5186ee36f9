"""The score of the best single domain, for one sequence in each lane.

A path gains from a second domain only if its first is worth more than the way back through J, which nearly no
sequence has. For all the others this is the whole Plan 7 Viterbi score, and a row need not wait for the end of the row
before it: each pass over the model takes four residues, and loads a node's tables once for all of them.

    M(i, k) = max(X(i - 1, k - 1), entry(k)) + match(k, x_i)
    I(i, k) = max(M(i - 1, k) + insert_open(k), I(i - 1, k)) + insert(k, x_i)
    D(i, k + 1) = max(M(i, k) + delete_open(k), D(i, k))
    X(i, k) = max(M(i, k), I(i, k), D(i, k))
    best = max(M(i, k) + exit(k))

Five of the seven transitions are missing because they are folded into the others. Each state's value includes its
step to the next match state, and all the states of a node are offset so that a run of deletes costs nothing. Integer
sums don't depend on their order, so the result is exact.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Work1
from biolanes.protein.hmmer2.kernels.scores import (
    BEGIN,
    CC,
    END,
    IMPOSSIBLE,
    JJ,
    NN,
    SYMBOLS,
    Profiles,
    are_equal,
    copy,
)
from biolanes.protein.records import DD, DM, II, IM, INSERT, MATCH, MD, MI, MM

_X, _NEXT_INSERT = range(2)  # what a pass leaves at each node: the last row's X, and the next row's I before it emits

RUN = 128
"""How many sequences an item takes."""

BARRED = -(1 << 27)  # an impossible entry, exit or emission
LOWEST = BARRED // 2
"""A result below this may have taken an impossible step."""

_ROWS = 4
_SEPARATOR = SYMBOLS - 1  # follows each sequence, and scores so low that it clears the lane for the next
CLEARED = -(1 << 29)


class FoldedNode(ln.Record):
    """The four transitions of the recurrence."""

    entry: np.int32
    insert_open: np.int32
    delete_open: np.int32
    exit: np.int32
    is_usual: np.int32  # whether the node's insert scores are those in row 0


class Workspace(NamedTuple):
    """What `best_domains` needs for one item."""

    cells: Work1[np.int32]

    @classmethod
    def sized(cls, nodes: int, lanes: int) -> Self:
        return cls(cells=ln.work(nodes * 2 * lanes))


class FoldedProfiles(NamedTuple):
    """Profiles with folded transitions, row for row with `Profiles`.

    Most nodes have the prior's insert scores, which then need no look-up. They are marked, and row 0 has those scores.
    """

    first: Array1[np.int64]
    emissions: Array3[np.int32]  # (rows, 2, SYMBOLS)
    nodes: Array1[FoldedNode]


class Queue(NamedTuple):
    """The sequences that the lanes take in turn, the longest first."""

    residues: Array1[np.uint8]
    start: Array1[np.int32]
    end: Array1[np.int32]

    def take(self, chosen: Any) -> "Queue":
        return Queue(self.residues, self.start[chosen], self.end[chosen])


def _can_fold(emissions: Array3[np.int32], transitions: Array2[np.int32], specials: Array1[np.int32]) -> bool:
    """Whether folding is exact for a model.

    The folded transitions must be possible, and no sum may come near `LOWEST`. C must loop as N does, and J no better.
    """
    nodes = len(transitions) - 1
    reach = 0
    for node in range(1, nodes):
        gain = 0
        for symbol in range(SYMBOLS):
            gain = max(gain, emissions[node, MATCH, symbol])
        worst = min(
            transitions[node, MM],
            transitions[node, IM],
            transitions[node, II],
            transitions[node, DM] if node > 1 else 0,
        )
        reach += max(gain, -transitions[node, DD] if 1 < node < nodes - 1 else 0, -worst if worst == IMPOSSIBLE else 0)
    return reach < -LOWEST and specials[NN] == specials[CC] >= max(specials[JJ], LOWEST // 1024)


def _mark_usual(emissions: Array3[np.int32], nodes: Array1[FoldedNode]) -> None:
    """Mark the nodes with the commonest insert scores. Boyer and Moore's vote finds the majority, if there is one."""
    usual = lead = 0
    for node in range(1, len(nodes)):
        usual = usual if lead else node
        lead += 1 if are_equal(emissions[usual, INSERT], emissions[node, INSERT]) else -1
    copy(emissions[usual, INSERT], emissions[0, INSERT])
    for node in range(1, len(nodes)):
        nodes[node].is_usual = are_equal(emissions[usual, INSERT], emissions[node, INSERT])


@ln.kernel()
def fold(model: int, profiles: Profiles, folded: FoldedProfiles, usable: Array1[np.uint8]) -> None:
    """Fold a model's transitions. Every emission is charged N's loop, so residues outside the domain cost nothing."""
    first = profiles.first[model]
    last = profiles.first[model + 1]
    transitions = profiles.transitions
    loop = profiles.specials[model, NN]
    usable[model] = _can_fold(profiles.emissions[first:last], transitions[first:last], profiles.specials[model])
    before = offset = 0
    for row in range(first + 1, last):
        inner = row < last - 1
        deletes = row < last - 2
        after = (
            offset + transitions[row, DD] + transitions[row + 1, DM] - transitions[row, DM]
            if deletes and row > first + 1
            else offset
        )
        onward = transitions[row, MM] if inner else 0
        out = folded.nodes[row]
        out.entry = max(transitions[row, BEGIN], BARRED) - before
        out.exit = max(transitions[row, END], BARRED) - onward + offset
        out.insert_open = (
            max(transitions[row, MI], BARRED) + transitions[row, IM] - transitions[row, II] - onward if inner else 0
        )
        out.delete_open = (
            max(transitions[row, MD], BARRED) + transitions[row + 1, DM] - onward + offset - after if deletes else 0
        )
        given = profiles.emissions[row]
        scores = folded.emissions[row]
        for symbol in range(SYMBOLS):
            scores[MATCH, symbol] = max(given[MATCH, symbol], BARRED) - loop + onward + before - offset
            scores[INSERT, symbol] = (
                max(given[INSERT, symbol], BARRED) - loop + transitions[row, II] if inner else BARRED
            )
        scores[MATCH, _SEPARATOR] = scores[INSERT, _SEPARATOR] = CLEARED
        before = offset
        offset = after
    _mark_usual(folded.emissions[first:last], folded.nodes[first:last])


def _pass(
    emissions: Array3[np.int32],
    nodes: Array1[FoldedNode],
    symbols: ln.Vector,
    cells: Array3[np.int32],
    best: ln.Vector,
) -> ln.Vector:
    """Advance every lane by `_ROWS` residues, and return its best score so far. `cells` is (nodes, 2, lanes)."""
    diagonal = ln.registers(np.int32, _ROWS)
    delete = ln.registers(np.int32, _ROWS)
    usual = ln.registers(np.int32, _ROWS)
    inserted = ln.registers(np.int32, _ROWS)
    for row in range(_ROWS):
        diagonal[row] = delete[row] = ln.splat(CLEARED, np.int32)
        usual[row] = ln.lookup(emissions, (0, INSERT, 0), symbols[row], SYMBOLS)
    for node in range(1, len(nodes)):
        if nodes[node].is_usual:
            for row in range(_ROWS):
                inserted[row] = usual[row]
        else:
            for row in range(_ROWS):
                inserted[row] = ln.lookup(emissions, (node, INSERT, 0), symbols[row], SYMBOLS)
        cell = cells[node - 1]
        above = ln.load(cell, _X)
        waiting = ln.load(cell, _NEXT_INSERT)
        entry = nodes[node].entry
        insert_open = nodes[node].insert_open
        delete_open = nodes[node].delete_open
        to_end = nodes[node].exit
        best_match = best
        for row in range(_ROWS):
            match = ln.maximum(diagonal[row], entry) + ln.lookup(emissions, (node, MATCH, 0), symbols[row], SYMBOLS)
            insert = waiting + inserted[row]
            diagonal[row] = above
            above = ln.maximum(ln.maximum(match, delete[row]), insert)
            waiting = ln.maximum(match + insert_open, insert)
            delete[row] = ln.maximum(match + delete_open, delete[row])
            best_match = ln.maximum(best_match, match) if row else match
        best = ln.maximum(best, best_match + to_end)
        ln.store(cell, _X, above)
        ln.store(cell, _NEXT_INSERT, waiting)
    return best


@ln.kernel(lanes=np.int32, cpu_only=True)
def best_domains(
    item: int,
    folded: FoldedProfiles,
    models: Array1[np.int64],
    queue: Queue,
    work: Workspace,
    out: Array2[np.int32],
) -> None:
    """Write to out[j, s] the best score from B to E of model `models[j]` for sequence s, in thousandths of a bit.

    An item is one model and `RUN` sequences. A lane whose sequence has ended takes the next.
    """
    run, which = divmod(item, len(models))
    first = folded.first[models[which]]
    last = folded.first[models[which] + 1]
    cells = ln.reshape(work.cells, (last - first - 1, 2, ln.count()))
    for node in range(len(cells)):
        ln.store(cells, (node, _X), CLEARED)
        ln.store(cells, (node, _NEXT_INSERT), CLEARED)
    taken = run * RUN
    stop = min((run + 1) * RUN, len(queue.start))
    sequence = at = end = best = ln.splat(0, np.int32)
    free = at == 0
    symbols = ln.registers(np.int32, _ROWS)
    busy = ~free
    while True:
        if ln.any_of(free):
            ln.scatter(out[which], sequence, best, free & busy)
            sequence = ln.select(free, ln.running_total(ln.select(free, 1, 0)) + (taken - 1), sequence)
            taken += ln.total(free)
            busy = sequence < stop
            if not ln.any_of(busy):
                return
            at = ln.select(free, ln.gather(queue.start, sequence, busy), at)
            end = ln.gather(queue.end, sequence, busy)
            best = ln.select(free, CLEARED, best)
        residues = ln.gather_rows(queue.residues, at, _ROWS)
        for row in range(_ROWS):
            symbols[row] = ln.select(at + row < end, ln.convert(residues[row], np.int32), _SEPARATOR)
        best = _pass(folded.emissions[first:last], folded.nodes[first:last], symbols, cells, best)
        at = ln.select(busy, at + _ROWS, 0)
        free = at > end
