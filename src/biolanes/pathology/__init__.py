"""Exact comparison of whole-slide segmentations, from outlines or label masks."""

from typing import TYPE_CHECKING

from biolanes.exports import lazily

if TYPE_CHECKING:
    from biolanes.pathology.areas import intersection_area
    from biolanes.pathology.comparison import Comparison, compare
    from biolanes.pathology.loading import read
    from biolanes.pathology.segmentation import Segmentation
    from biolanes.pathology.studies import Ranking, Study, rank, study
    from biolanes.pathology.voting import Consensus, consensus

__all__ = [
    "Comparison",
    "Consensus",
    "Ranking",
    "Segmentation",
    "Study",
    "compare",
    "consensus",
    "intersection_area",
    "rank",
    "read",
    "study",
]

_HOMES = {
    "areas": ("intersection_area",),
    "comparison": ("Comparison", "compare"),
    "loading": ("read",),
    "segmentation": ("Segmentation",),
    "studies": ("Ranking", "Study", "rank", "study"),
    "voting": ("Consensus", "consensus"),
}

__getattr__, __dir__ = lazily(__name__, _HOMES)
