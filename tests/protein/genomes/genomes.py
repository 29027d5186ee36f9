"""Invented families of repeats, and genomes that hold copies of them."""

import numpy as np

COMPLEMENTS = str.maketrans("ACGTRYKMBVDH", "TGCAYRMKVBHD")


def bases(rng, length, shares=None):
    return "".join(rng.choice(list("ACGT"), length, p=shares))


def reverse_complement(text):
    return text[::-1].translate(COMPLEMENTS)


def aligned_copy(rng, consensus, changed):
    """A row of an alignment with the consensus."""
    row = np.array(list(consensus))
    mutated = rng.random(len(row)) < changed
    row[mutated] = rng.choice(list("ACGTACGTACGT-"), mutated.sum())
    return "".join(row)


def copy_of(rng, consensus):
    """A relative, often in part, on either strand, and sometimes with an insertion or ambiguity codes."""
    text = aligned_copy(rng, consensus, rng.uniform(0, 0.4)).replace("-", "")
    start, middle, end = sorted(rng.integers(0, len(text), 3))
    start, end = (0, len(text)) if rng.random() < 0.5 else (start, end)
    inserted = rng.choice(["", "", bases(rng, 12), "NNNN", "RYKMSWBDHV"])
    text = text[start:middle] + inserted + text[middle:end]
    return reverse_complement(text) if rng.random() < 0.5 else text


def stockholm(rng, families):
    """An alignment for each consensus, with an accession and cutoffs."""
    text = ""
    for number, (name, consensus) in enumerate(families.items()):
        text += f"# STOCKHOLM 1.0\n#=GF ID {name}\n#=GF AC DF{number:05}.1\n#=GF DE the {name} family\n#=GF GA 20.0\n"
        text += "".join(f"row{row} {aligned_copy(rng, consensus, 0.2)}\n" for row in range(12)) + "//\n"
    return text


def chromosome(rng, families, length, spacing=2500):
    """Noise that is in places rich in A and T, soft-masked or unknown, between copies that are sometimes in tandem."""
    parts = []
    while sum(map(len, parts)) < length:
        size = rng.integers(spacing)
        kind = rng.random()
        noise = bases(rng, size, [0.4, 0.1, 0.1, 0.4] if kind < 0.2 else None)
        parts.append("N" * size if kind > 0.95 else noise.lower() if kind > 0.8 else noise)
        consensus = rng.choice(list(families.values()))
        parts += [copy_of(rng, consensus) for _ in range(rng.choice([1, 1, 1, 3]))]
    return "".join(parts)[:length]


def fasta(sequences, width=60):
    lines = []
    for name, text in sequences.items():
        lines += [f">{name} the sequence {name}", *(text[at : at + width] for at in range(0, len(text), width))]
    return "\n".join(lines) + "\n"
