"""Scores the random sequences that calibrate a model."""

import numpy as np

from biolanes.protein import filters, regions
from biolanes.protein.formats.calibration import calibrate
from biolanes.protein.profile import Pack
from biolanes.protein.records import Model, SequenceBlock


def calibrated(model: Model) -> Model:
    pack = Pack([model])

    def every(block: SequenceBlock) -> filters.Pairs:
        return filters.Pairs.of(block, np.zeros(len(block), np.int32), np.arange(len(block)))

    return calibrate(
        model,
        lambda block: filters.msv_scores(pack, block, 0, len(block), np.array([-np.inf]))[1],
        lambda block: filters.viterbi_scores(pack, block, every(block)),
        lambda block: regions.forward_scores(pack, block, every(block))[0],
    )
