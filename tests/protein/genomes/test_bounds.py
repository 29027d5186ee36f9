"""The bound in bytes never rules out a score that the Viterbi filter reaches, and is not far above it."""

import numpy as np
import pytest

from biolanes import lanes, protein
from biolanes.protein.alphabet import DNA
from biolanes.protein.pipeline import filters
from biolanes.protein.pipeline.database import read_blocks
from biolanes.protein.pipeline.genomes.bounds import RESTART
from biolanes.protein.pipeline.genomes.profile import GenomePack
from biolanes.protein.pipeline.kernels.scores import VITERBI_SCALE
from tests.protein.genomes import genomes


@pytest.mark.parametrize("gaps", [{}, {"popen": 0.2, "pextend": 0.95}, {"popen": 0.001, "pextend": 0.1}])
def test_the_bound_holds_and_is_close(target, gaps, tmp_path):
    rng = np.random.default_rng(3)
    families = {f"f{size}": genomes.bases(rng, size) for size in (12, 31, 33, 150, 700)}
    (tmp_path / "seeds.sto").write_text(genomes.stockholm(rng, families))
    with lanes.use(lanes.host_target()):
        pack = GenomePack(protein.build(tmp_path / "seeds.sto", threads=1, **gaps))
        # Two pieces of a family with a deletion between them, in noise.
        parts = [
            text[:8] + text[rng.integers(len(text)) // 8 + 8 :][:9] for text in families.values() for _ in range(30)
        ]
        texts = [genomes.bases(rng, rng.integers(60)) + part + rng.choice(["", "NRY*A"]) for part in parts]
        (block,) = read_blocks({f"s{number}": text for number, text in enumerate(texts)}, DNA, None)
        pairs = filters.ModelTargetPairs.of(block, np.arange(len(texts)) // 30, np.arange(len(texts)))
        flank = filters.flank_costs(pairs.length, VITERBI_SCALE)
        nats = filters.viterbi_scores(pack, block, pairs)
    begin = filters.VITERBI_BASE - flank
    exact = np.rint((nats + filters.LOOP_NATS) * VITERBI_SCALE).astype(np.int32) + RESTART + flank
    bound = pack.viterbi_bound()
    assert bound.may_reach(block.residues, pairs, begin, exact).all()
    is_low = exact + 1000 < RESTART
    assert is_low.any() and bound.may_reach(block.residues, pairs, begin, exact + 1000)[is_low].mean() < 0.2
