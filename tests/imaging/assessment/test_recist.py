"""The tables and the worked examples of RECIST 1.1."""

import itertools

import pytest

from biolanes.imaging.assessment.recist import (
    NEITHER,
    Measurement,
    TimePoint,
    best_response,
    overall_response,
    responses,
)

UNSEEN = Measurement(0, evaluable=False)


def node(short_axis):
    return Measurement(short_axis, node=True)


def measured(lesions):
    return [one if isinstance(one, Measurement) else Measurement(one) for one in lesions]


def course(*visits):
    """The overall categories, given each visit's targets or its `TimePoint`."""
    points = [one if isinstance(one, TimePoint) else TimePoint(measured(one)) for one in visits]
    return [response.overall for response in responses(points)]


@pytest.mark.parametrize(
    ("sums", "expected"),
    [
        ([50, 35], ["PR"]),
        ([50, 35.1], ["SD"]),
        ([50, 60], ["PD"]),
        ([50, 59.9], ["SD"]),
        ([15, 19.5], ["SD"]),  # 30% more, but not 5 mm
        ([100, 40, 50], ["PR", "PD"]),  # from the nadir, though it is half the baseline
        ([100, 40, 45], ["PR", "PR"]),
        ([20, 0, 3], ["CR", "PD"]),
    ],
)
def test_the_sum_of_diameters(sums, expected):
    assert course(*([total] for total in sums)) == expected


def test_what_is_measurable():
    assert [Measurement(size).measurable for size in (9.9, 10)] == [False, True]
    assert [node(size).measurable for size in (14.9, 15)] == [False, True]


def test_nodes_of_normal_size_are_a_complete_response_though_their_sum_is_not_zero():
    assert course([20, node(18)], [20, node(9)]) == ["SD"]
    assert course([20, node(18)], [0, node(4)], [0, node(9.5)], [0, node(10)]) == ["CR", "CR", "PD"]


def test_a_missing_target_is_not_evaluable_unless_the_rest_have_progressed():
    assert course([20, 15, 15], [45, 35, UNSEEN]) == ["PD"]  # the guideline's 50 mm, and 80 mm of two lesions
    assert course([20, 20], [0, UNSEEN], [20, 20]) == ["NE", "SD"]  # the partial sum is no nadir


def test_a_lesion_that_reappears_beside_others_only_joins_the_sum():
    assert course([50, 20], [40, 0], [40, 5], [40, 9]) == ["PR", "PR", "PD"]


def test_a_lesion_that_is_back_is_progression_only_after_an_overall_complete_response():
    visits = [TimePoint(measured([target]), measured([8])) for target in (20, 0, 3)]
    assert course(*visits) == ["PR", "PR"]


@pytest.mark.parametrize(
    ("other", "judgement", "expected"),
    [(node(11), None, "NE"), (node(11), False, "CR"), (node(11), True, "PD"), (Measurement(3), None, "PD")],
)
def test_a_non_target_node_is_back_only_if_it_has_unequivocally_progressed(other, judgement, expected):
    before = TimePoint(measured([20]), [other._replace(diameter_mm=12)])
    gone = TimePoint(measured([0]), [other._replace(diameter_mm=9 * other.node)])
    assert course(before, gone, TimePoint(measured([0]), [other], unequivocal=judgement)) == ["CR", expected]


def test_a_visit_that_awaits_a_judgement_confirms_nothing():
    sizes = (100, 10), (70, 10), (70, 50), (80, 10)
    assert course(*(TimePoint(measured([one]), measured([other])) for one, other in sizes)) == ["PR", "NE", "SD"]


def test_a_confirmed_partial_response_lasts_until_progression():
    assert course([100], [70], [70], [80], [80], [84]) == ["PR", "PR", "PR", "PR", "PD"]
    assert course([165], [63], [65]) == ["PR", "PR"]  # the working group's example
    assert course([100], [70], [80]) == ["PR", "SD"]
    too_soon = (TimePoint(measured([total]), day=day) for total, day in ((100, 0), (70, 50), (70, 60), (80, 100)))
    assert course(*too_soon) == ["PR", "PR", "SD"]


def test_table_1():
    others = "CR", NEITHER, "NE"
    assert [overall_response("CR", other, False) for other in (None, *others)] == ["CR", "CR", "PR", "PR"]
    for target, other in itertools.product(("PR", "SD", "NE"), (None, *others)):
        assert overall_response(target, other, False) == target
    for target, other in itertools.product(("CR", "PR", "SD", "NE", "PD"), (*others, "PD")):
        assert overall_response(target, other, True) == "PD"
        assert overall_response("PD", other, False) == overall_response(target, "PD", False) == "PD"


def test_table_2():
    for other in ("CR", NEITHER, "NE", "PD"):
        assert (overall_response(None, other, False), overall_response(None, other, True)) == (other, "PD")


@pytest.mark.parametrize(
    ("target", "other", "judgement", "expected"),
    [
        (0, 0, None, "CR"),
        (0, 8, None, "PR"),
        (0, node(9), None, "CR"),
        (0, UNSEEN, None, "PR"),
        (50, 16, None, "SD"),  # a modest increase
        (50, 40, None, "NE"),
        (50, 40, False, "SD"),
        (30, 16, True, "PD"),
    ],
)
def test_non_targets(target, other, judgement, expected):
    later = TimePoint(measured([target]), measured([other]), unequivocal=judgement)
    assert course(TimePoint(measured([50]), measured([12])), later) == [expected]


@pytest.mark.parametrize(
    ("first", "then", "long_enough", "too_early"),
    [
        ("CR", "CR", "CR", "CR"),
        ("CR", "PR", "SD", "PD"),
        ("CR", "SD", "SD", "PD"),
        ("CR", "PD", "SD", "PD"),
        ("CR", "NE", "SD", "NE"),
        ("PR", "CR", "PR", "PR"),
        ("PR", "PR", "PR", "PR"),
        ("PR", "SD", "SD", "SD"),
        ("PR", "PD", "SD", "PD"),
        ("PR", "NE", "SD", "NE"),
        ("NE", "NE", "NE", "NE"),
    ],
)
def test_table_3(first, then, long_enough, too_early):
    assert best_response([first, then], [50, 100], confirmed=True) == long_enough
    assert best_response([first, then], [20, 100], confirmed=True) == too_early


def test_the_guidelines_examples_of_a_best_response():
    assert best_response(["SD", "PR", "PD"], [50, 100, 150]) == "PR"
    assert best_response(["SD", "PD"], [20, 60]) == "PD"
    assert best_response(["SD"], [20]) == "NE"
    assert best_response(["PR", "NE", "PR"], [50, 100, 150], confirmed=True) == "PR"


def test_a_best_response_needs_four_weeks_to_confirm_and_ends_at_progression():
    assert best_response(["PR", "PR"], [50, 60], confirmed=True) == "SD"
    assert best_response(["SD", "PD", "CR"], [None] * 3) == "SD"
