"""The screen of words must mark every segment that SSV would take for a seed, and little else."""

import numpy as np
import pytest

from biolanes import flow, lanes, protein
from biolanes.protein.alphabet import DNA
from biolanes.protein.pipeline.database import read_blocks
from biolanes.protein.pipeline.genomes import windows
from biolanes.protein.pipeline.genomes.kernels.words import STRETCH
from biolanes.protein.pipeline.genomes.pieces import Piece
from biolanes.protein.pipeline.genomes.profile import GenomePack
from biolanes.protein.pipeline.genomes.strands import strands_of
from tests.protein.genomes import genomes


def seeds_by_rows(scores, gain, residues):
    """The first and last residue of each segment that reaches the gain before any part of it does."""
    found = []
    row = np.zeros(len(scores) + 1, np.int64)
    starts = np.zeros(len(scores) + 1, np.int64)
    for i, symbol in enumerate(residues):
        starts[1:] = np.where(row[:-1] > 0, starts[:-1], i)
        row[1:] = np.maximum(row[:-1] + scores[:, symbol], 0)
        found += [(start, i) for start in starts[row >= gain]]
        row[row >= gain] = 0
    return found


@pytest.mark.parametrize("sizes", [[30], [31, 32, 400]])
def test_every_seed_is_marked(any_target, sizes, tmp_path):
    rng = np.random.default_rng(sizes)
    families = {f"f{size}": genomes.bases(rng, size) for size in sizes}
    (tmp_path / "seeds.sto").write_text(genomes.stockholm(rng, families))
    with flow.Runtime(threads=1, device="cpu") as runtime:
        with lanes.use(lanes.host_target()):
            pack = GenomePack(protein.build(tmp_path / "seeds.sto"))
            ends = next(iter(families.values()))
            text = ends[3:] + genomes.chromosome(rng, families, 4000, 1500) + ends[:-2]
            (block,) = read_blocks({"target": text}, DNA, None)
            strands = strands_of(Piece.whole(block), True, True)
        marks = windows.marked_stretches(pack, strands, 0.02, runtime)
    scores, first_nodes, gains, _ = pack.diagonals(0.02)
    for model, own in enumerate(marks):
        table = scores[first_nodes[model] : first_nodes[model + 1]].astype(np.int64)
        needed = np.zeros_like(own)
        for start, end in zip(strands.segments.start, strands.segments.end, strict=True):
            for first, last in seeds_by_rows(table, gains[model], strands.block.residues[start:end]):
                needed[(start + first) // STRETCH : (start + last) // STRETCH + 1] = 1
        assert needed.any() and (own >= needed).all()
        assert own.sum() <= 2 * needed.sum() + 4
