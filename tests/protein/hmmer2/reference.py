"""Made-up HMMER2 models, and Plan 7 as the textbook has it: unrounded, and with deletes at both ends."""

from typing import NamedTuple

import numpy as np

RESIDUES = "ACDEFGHIKLMNPQRSTVWY"
STAY = 350 / 351


class Model(NamedTuple):
    name: str
    match: np.ndarray  # (nodes, residues)
    inserts: np.ndarray
    steps: np.ndarray  # (nodes, 9), in the file's order
    begin_delete: float
    repeat: float  # from E to J
    loop: float  # of N, C and J


def invent(seed, nodes, local=False, repeat=0.5, loop=STAY, size=20):
    random = np.random.default_rng(seed)
    weights = [20, 1, 1], [3, 2], [3, 2]
    steps = np.hstack([*(random.dirichlet(each, nodes) for each in weights), np.zeros((nodes, 2))])
    steps[:, 7] = 0.3 / nodes * local
    steps[0, 7] += 0.9 - steps[:, 7].sum()
    steps[:, 8] = 0.02 * local
    steps[:, :3] *= 1 - steps[:, 8:]
    steps[-1, :7], steps[-1, 8] = 0, 1
    match = 0.97 * random.dirichlet(np.full(size, 0.15), nodes) + 0.03 / size
    return Model(f"made{seed}", match, random.dirichlet(np.full(size, 30), nodes), steps, 0.1, repeat, loop)


def _scores(values, null=1.0):
    return " ".join(f"{round(1000 * np.log2(value / null)):6}" if value else "     *" for value in values)


def text(model, header=""):
    nodes, size = model.match.shape
    outer = [1 - model.loop, model.loop]
    joining = outer if model.repeat else [1, 0]  # as hmmbuild writes a model of one domain
    lines = [
        f"HMMER2.0\nNAME  {model.name}\nLENG  {nodes}\nALPH  {'Amino' if size == 20 else 'Nucleic'}",
        "RF    yes\nCS    yes\nCOM   none\nDATE  today",
        f"{header}XT    {_scores([*outer, 1 - model.repeat, model.repeat, *outer, *joining])}",
        f"NULT  {_scores([STAY, 1 - STAY])}\nNULE  {_scores([1] * size)}\nHMM        A\n         m->m",
        _scores([1 - model.begin_delete, 0, model.begin_delete]),
    ]
    for node, (match, inserts, steps) in enumerate(zip(*model[1:4], strict=True), 1):
        lines += [f"{node:6} {_scores(match, 1 / size)}", f"     x {_scores(inserts * (node < nodes), 1 / size)}"]
        lines.append(f"     {'HEC'[node % 3]} {_scores(steps)}")
    return "\n".join([*lines, "//\n"])


def sample(model, seed, count, longest=80):
    """Sequences with up to three copies of the model, which have gaps, among random residues."""
    random, letters = np.random.default_rng(seed), np.array(list(RESIDUES if model.match.shape[1] == 20 else "ACGT"))
    sequences = {}
    for number in range(count):
        parts = [random.choice(letters, random.integers(1, longest))]
        for _ in range(random.choice(4, p=[0.7, 0.1, 0.1, 0.1])):
            best, (cut, resume) = letters[model.match.argmax(axis=1)], random.integers(-3, 4, 2) + len(model.match) // 2
            parts += [best[random.integers(3) : cut], best[resume : len(best) - random.integers(3)]]
            parts.append(random.choice(letters, random.integers(4)))
        sequences[f"s{number}"] = "".join(np.concatenate(parts))
    return sequences


def bits(model, sequence, either=np.maximum):
    """The Viterbi score or, with `np.logaddexp2`, the Forward score."""
    with np.errstate(divide="ignore"):
        mm, mi, md, im, ii, dm, dd, begin, end = np.log2(model.steps.T)
        close, repeat = np.log2([1 - model.repeat, model.repeat])
    loop, leave, nodes = np.log2(model.loop), np.log2(1 - model.loop), len(model.match)

    def with_deletes(match, first):
        delete = [first]
        for node in range(nodes - 1):
            delete.append(either(match[node] + md[node], delete[-1] + dd[node]))
        return np.array(delete)

    match = insert = delete = np.full(nodes, -np.inf)
    wing = with_deletes(match, np.log2(model.begin_delete))
    flank, joined, closed = 0.0, -np.inf, -np.inf
    for residue in map(RESIDUES.index, sequence):
        entry = either(flank, joined) + leave
        onward = either.reduce([match + mm, insert + im, delete + dm, entry + wing + dm])
        insert = either(match + mi, insert + ii) + np.log2(20 * model.inserts[:, residue])
        match = either(np.r_[-np.inf, onward[:-1]], entry + begin) + np.log2(20 * model.match[:, residue])
        delete = with_deletes(match, -np.inf)
        ended = either(either.reduce(match + end), delete[-1])
        flank, joined, closed = (
            flank + loop,
            either(joined + loop, ended + repeat),
            either(closed + loop, ended + close),
        )
    return closed + leave - len(sequence) * np.log2(STAY) - np.log2(1 - STAY)
