"""A category rests on what the scans show, never on a box's shape or on a lesion's middle alone."""

import numpy as np
import pytest

from biolanes import imaging
from tests.imaging.lesions import box_of, grown, pattern

pytestmark = pytest.mark.filterwarnings("ignore::biolanes.InputWarning")
SHAPE = (84, 84, 64)
TISSUE = 100 + 10 * pattern(SHAPE, 3)
RADII = np.linalg.norm(np.indices(SHAPE).T - np.array(SHAPE) // 2, axis=-1).T
INSIDE = 12 * pattern(SHAPE, 1.5, 5)


def scans(*lesions):
    """A scan for each radius and contrast. The lesion's inside has a pattern that stays in place."""
    random = np.random.default_rng(0)
    return [
        np.where(radius > RADII, 100 + contrast + INSIDE, TISSUE) + random.normal(0, 3, SHAPE)
        for radius, contrast in lesions
    ]


def box(radius):
    return box_of(radius > RADII)


def flags(result):
    return {flag.name for flag in (*result.visits[-1].flags, *result.lesions[0].visits[-1].finding.flags)}


@pytest.mark.parametrize("radius", [6, 12, 18])
@pytest.mark.parametrize(("contrast", "response"), [(90, "CR"), (15, "NE")])
def test_a_box_where_the_lesion_has_gone_gives_no_outline(contrast, response, radius):
    visits = scans((12, contrast), (0, 0))
    result = imaging.assess(visits, masks=[RADII < 12], followup_boxes={1: box(radius)}, restore=False)
    assert (result.response, result.mask(1).data.any()) == (response, False) and "empty_box" in flags(result)


@pytest.mark.parametrize(
    ("later", "response"), [((12, 22), "SD"), ((6, 35), "PR"), ((18, 22), "PD"), ((12, -30), "SD")]
)
def test_a_box_around_a_faint_lesion_gives_its_category(later, response):
    visits = scans((12, 22), later)
    assert imaging.assess(visits, boxes=[box(12)], followup_boxes={1: box(later[0])}).response == response


def test_a_box_around_the_part_in_view_is_no_response():
    before, after = scans((12, 90), (12, 90))
    part = box_of((RADII < 12)[..., :23])
    result = imaging.assess([before, after[..., :23]], masks=[RADII < 12], followup_boxes={1: part}, restore=False)
    assert result.response == "NE" and "out_of_view" in flags(result)


@pytest.mark.parametrize(("radius", "response"), [(0, "CR"), (3, "PR"), (7, "NE"), (12, "NE"), (20, "PD")])
def test_a_baseline_box_that_shows_nothing_is_only_a_bound(radius, response):
    visits = np.random.default_rng(0).normal(100, 3, (2, *SHAPE))
    result = imaging.assess(list(visits), boxes=[box(12)], masks=[None, radius > RADII], restore=False)
    assert (result.response, "uncertain_size" in flags(result)) == (response, response == "NE")


def test_a_point_in_tissue_without_bounds_decides_nothing():
    result = imaging.assess(scans((0, 0), (0, 0)), points=[(42, 42, 32)], restore=False)
    assert result.response == result.target_response == "NE"


@pytest.mark.parametrize(("radius", "responses"), [(14, {"SD"}), (19, {"PD", "NE"}), (9, {"PR", "NE"})])
@pytest.mark.parametrize("contrast", [25, 60])
def test_a_lesion_that_changes_at_its_rim_alone_is_not_stable(radius, responses, contrast):
    visits = scans((14, contrast), (radius, contrast))
    assert imaging.assess(visits, masks=[RADII < 14], restore=False).response in responses


@pytest.mark.parametrize("contrast", [40, 80])
@pytest.mark.parametrize(("order", "response"), [(1, "PD"), (-1, "PR")])
def test_a_lobe_that_comes_or_goes_is_not_missed(contrast, order, response):
    masks = [RADII < 12, (RADII < 12) | (np.roll(RADII, 16, 0) < 9)][::order]
    visits = [
        np.where(mask, 100 + contrast + INSIDE, tissue)
        for mask, tissue in zip(masks, scans((0, 0), (0, 0)), strict=True)
    ]
    for visit in visits:
        visit[:, :28] += contrast  # a neighbour, so that no threshold isolates the lesion
    assert imaging.assess(visits, masks=masks[:1], restore=False).response in (response, "NE")


def test_a_followed_size_next_to_a_limit_is_not_evaluable():
    tissue = imaging.Volume(np.float32(scans((0, 0))[0] + INSIDE))
    responses = [
        imaging.assess(grown(tissue, RADII < 16, scale**3), masks=[RADII < 16], restore=False).response
        for scale in (1.1, 1.2, 1.3)
    ]
    assert responses == ["SD", "NE", "PD"]
