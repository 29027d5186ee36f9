"""The residue alphabets, in HMMER's symbol order."""

from typing import NamedTuple


class Alphabet(NamedTuple):
    """`symbols` holds the `size` residues, the gap, the ambiguity codes (any residue last), the stop and "missing"."""

    name: str
    symbols: str
    size: int
    ambiguities: tuple[str, ...]  # the residues that each ambiguity code stands for
    background: tuple[float, ...]  # how common each residue is under the null model

    @property
    def gap(self) -> int:
        return self.size


AMINO = Alphabet(
    "amino",
    "ACDEFGHIKLMNPQRSTVWY-BJZOUX*~",
    20,
    ("DN", "IL", "EQ", "K", "C", "ACDEFGHIKLMNPQRSTVWY"),
    # The composition of Swiss-Prot 50.8, which HMMER 3 scores against.
    (
        *(0.0787945, 0.0151600, 0.0535222, 0.0668298, 0.0397062, 0.0695071, 0.0229198, 0.0590092, 0.0594422, 0.0963728),
        *(0.0237718, 0.0414386, 0.0482904, 0.0395639, 0.0540978, 0.0683364, 0.0540687, 0.0673417, 0.0114135, 0.0304133),
    ),
)
DNA = Alphabet(
    "DNA",
    "ACGT-RYMKSWHBVDN*~",
    4,
    ("AG", "CT", "AC", "GT", "CG", "AT", "ACT", "CGT", "ACG", "AGT", "ACGT"),
    (0.25,) * 4,
)
RNA = Alphabet(
    "RNA",
    DNA.symbols.replace("T", "U"),
    4,
    tuple(residues.replace("T", "U") for residues in DNA.ambiguities),
    DNA.background,
)
