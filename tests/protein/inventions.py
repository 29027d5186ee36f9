"""Seeded random models, and sequences that resemble them."""

import numpy as np

from biolanes.protein.alphabet import AMINO
from biolanes.protein.formats.sequences.in_memory import read_mapping

RESIDUES = np.array(list(AMINO.symbols[:20]))
BACKGROUND = np.array(AMINO.background) / sum(AMINO.background)


def _line(probabilities):
    return " ".join("*" if p == 0 else f"{abs(np.log(p)):.5f}" for p in probabilities)


def model_text(rng, name, nodes, *, gappy=0.03, impossible=0.0):
    """A model file's text, and its consensus. `impossible` is the share of nodes that lack inserts or deletes."""
    match = 0.8 * rng.dirichlet(BACKGROUND * 3, nodes) + 0.2 * BACKGROUND
    consensus = RESIDUES[(match / BACKGROUND).argmax(axis=1)]
    lines = [
        *(
            "HMMER3/f [3.4]",
            f"NAME {name}",
            f"LENG {nodes}",
            "ALPH amino",
            "RF no",
            "MM no",
            "CONS yes",
            "CS no",
            "MAP no",
        ),
        *(
            f"STATS LOCAL {stage} {mu - np.log2(nodes) * 0.7:.4f} 0.70"
            for stage, mu in (("MSV", -5), ("VITERBI", -5.5))
        ),
        *("STATS LOCAL FORWARD -4.0 0.70", "HMM " + " ".join(RESIDUES), "m->m m->i m->d i->m i->i d->m d->d"),
        "COMPO " + _line(match.mean(axis=0)),
    ]
    for k in range(nodes + 1):
        insert, delete = rng.uniform(0.1, 1, 2) * gappy * (rng.random(2) >= impossible)
        stay_inserted, stay_deleted = rng.uniform(0.2, 0.95, 2) * (rng.random(2) >= impossible)
        delete, stay_deleted = delete * (k < nodes), stay_deleted * (0 < k < nodes)
        lines += [f"{k} {_line(match[k - 1])} - {consensus[k - 1].lower()} - - -"] if k else []
        moves = 1 - insert - delete, insert, delete, 1 - stay_inserted, stay_inserted, 1 - stay_deleted, stay_deleted
        lines += [_line(BACKGROUND), _line(moves)]
    return "\n".join([*lines, "//", ""]), "".join(consensus)


def noise(rng, length):
    return "".join(rng.choice(RESIDUES, length, p=BACKGROUND))


def relative(rng, consensus, identity):
    """A piece of the consensus, with substitutions, a gap and an insertion."""
    letters = [c if rng.random() < identity else noise(rng, 1) for c in consensus]
    first, gap, insert = sorted(rng.integers(0, len(letters), 3))
    letters[insert:insert] = noise(rng, rng.integers(0, 6))
    del letters[gap : gap + rng.integers(0, len(consensus) // 3 + 1)]
    return "".join(letters[first // 2 :])


def targets(rng, consensuses, count):
    """From no domain to several, close together and far apart, with the odd ambiguity code and stop."""
    for number in range(count):
        consensus, pieces = consensuses[number % len(consensuses)], [noise(rng, rng.integers(1, 30))]
        for _ in range(rng.integers(0, 4)):
            pieces += [relative(rng, consensus, rng.uniform(0.15, 0.7)), noise(rng, rng.choice([0, 3, 40]))]
        letters = list("".join(pieces))
        for place in rng.integers(0, len(letters), number % 3):
            letters[place] = rng.choice(list("XBZJUO*"))
        yield f"target{number}", "".join(letters)


def block_of(sequences):
    (block,) = read_mapping(dict(sequences), AMINO, 1 << 30)
    return block
