"""RECIST's special cases, from scans and masks."""

import base64
import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from biolanes import InputError, cli, imaging
from tests.imaging.formats import dicom_files
from tests.imaging.lesions import box_of, dice, pattern

pytestmark = pytest.mark.filterwarnings("ignore::biolanes.InputWarning")
SHAPE = (140, 56, 50)
TISSUE = 100 + 15 * pattern(SHAPE, 3)
NOTHING = np.zeros(SHAPE, np.uint8)


def at(x, radius, z=25):
    i, j, k = np.ogrid[tuple(map(slice, SHAPE))]
    return ((i - x) ** 2 + (j - 28) ** 2 + (k - z) ** 2 <= radius**2).astype(np.uint8)


def scans_of(*masks):
    random = np.random.default_rng(0)
    return [(TISSUE + 90 * (mask > 0) + random.normal(0, 5, SHAPE)).astype(np.float32) for mask in masks]


def assess(*masks, given=None, **options):
    return imaging.assess(scans_of(*masks), masks=masks[:given], restore=False, **options)


def sums(result):
    return [round(visit.sum_of_diameters_mm) for visit in result.visits]


def flags(result, lesion=0):
    return [flag.name for flag in result.lesions[lesion].visits[-1].finding.flags]


@pytest.mark.parametrize("slices", [22, 36])
@pytest.mark.parametrize(("other", "response"), [(8, "NE"), (20, "PD")])
def test_a_target_that_is_not_covered(slices, other, response):
    first = at(30, 8, z=38) + 2 * at(100, 8, z=10)
    second = at(30, 8, z=38) + 2 * at(100, other, z=10)
    before, after = scans_of(first, second)
    result = imaging.assess([before, after[..., :slices]], masks=[first, second[..., :slices]], restore=False)
    assert (result.response, flags(result)) == (response, ["out_of_view"])


@pytest.mark.parametrize(
    ("second", "targets"),
    [
        (2 * at(100, 8), "CR"),
        (at(100, 8), "CR"),
        (at(40, 15) + 2 * at(100, 8), "SD"),
        (at(40, 15) + 2 * at(62, 3), "SD"),
        (at(40, 8) + at(100, 8), "PR"),
    ],
)
def test_a_new_lesion_is_progression(second, targets, tmp_path):
    result = assess(at(40, 15), second)
    result.write(tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["response"], report["target_response"]) == ("PD", targets)
    assert len(report["visits"][1]["new_lesions"]) == 1
    np.testing.assert_array_equal(result.mask(1).data > 0, second > 0)


def test_fragments_are_summed():
    result = assess(at(40, 20), at(29, 9) | at(51, 9))
    assert (result.response, sums(result), flags(result)) == ("SD", [40, 36], ["split"])


def test_a_blank_slice_splits_nothing():
    second = at(40, 15)
    second[..., 22] = 0
    assert sums(assess(at(40, 15), second)) == [30, 30]


@pytest.mark.parametrize("given", [1, 2])
@pytest.mark.parametrize("label", [1, 2])
def test_merged_lesions_are_measured_once(given, label):
    result = assess(at(40, 10) + label * at(64, 10), at(41, 12) | at(63, 12), given=given)
    assert (result.response, flags(result, 1)) == ("SD", ["merged"])
    assert sums(result) == pytest.approx([40, 46], abs=1)


def test_a_binary_mask_has_a_lesion_for_each_piece_but_a_speck():
    first = at(40, 17) | at(100, 10) | at(61, 1) | at(130, 3)
    result = assess(first, 255 * (at(40, 17) | at(100, 18) | at(130, 3)))
    assert [(lesion.label, lesion.target) for lesion in result.lesions] == [(1, True), (2, True), (3, False)]
    assert (result.response, sums(result), result.mask(0).data[61, 28, 25]) == ("PD", [54, 70], 1)


def test_a_lesion_that_moved_in_a_mask_is_not_new():
    result = assess(at(60, 6), at(80, 6))
    assert (result.response, flags(result)) == ("SD", ["moved"])


def test_a_lesion_too_small_to_measure_counts_5_mm():
    result = assess(at(40, 15), at(40, 1))
    assert (result.response, sums(result), flags(result)) == ("PR", [30, 5], ["too_small"])


def test_a_node_counts_by_its_short_axis():
    i, j, k = np.ogrid[tuple(map(slice, SHAPE))]
    node = (((i - 40) / 15) ** 2 + ((j - 28) / 10) ** 2 + ((k - 25) / 10) ** 2 <= 1).astype(np.uint8)
    assert sums(assess(node, node, nodes=True)) == [20, 20]  # the guideline's node of 20 x 30 mm


def test_non_targets_and_the_best_response():
    other = 2 * at(100, 6)
    result = assess(at(40, 15) + other, other, NOTHING, other, non_targets=[2], days=[50, 100, 150])
    assert [visit.response for visit in result.visits[1:]] == ["PR", "CR", "PD"]
    assert (result.best_response, result.confirmed_response, result.target_response) == ("CR", "PR", "CR")


def test_a_study_has_follow_up_boxes_a_long_table_and_its_doubts_in_the_summary(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = at(40, 15), at(100, 8)
    before, after = scans_of(first, second)
    for name, image in {"a": before, "b": after, "cut": after[..., :9], "mask": first}.items():
        imaging.write(image, f"{name}.nii")
    box = " ".join(map(str, box_of(second)))
    Path("study.csv").write_text(
        f"patient,scan,mask,box\nA,a.nii,mask.nii,\nA,b.nii,,{box}\nB,a.nii,mask.nii,\nB,cut.nii,,\n"
    )
    assert cli.run(["assess", "--study", "study.csv", "-o", "out", "--no-restore"]) == 0
    patients, lesions = (
        list(csv.DictReader(Path("out", name).read_text().splitlines())) for name in ("responses.csv", "lesions.csv")
    )
    assert [(row["response"], row["last_sum_of_diameters_mm"], row["flags"]) for row in patients] == [
        ("PR", "16.00", ""),
        ("NE", "", "out_of_view"),
    ]
    assert [row["recist_diameter_mm"] for row in lesions] == ["30.0", "16.0", "30.0", ""]
    line = ["assess", "a.nii", "b.nii", "--mask", "mask.nii", "-o", "one", "--followup-box"]
    assert cli.run([*line, f"1:1:{box}", "--progression", "1:Yes"]) == 0
    report = json.loads(Path("one/report.json").read_text())
    assert (report["response"], report["target_response"]) == ("PD", "PR")


@pytest.mark.parametrize(
    ("change", "refused"),
    [
        ({"PatientID": "MRN0815"}, True),
        ({"PatientBirthDate": "19990101"}, True),
        ({"PatientID": "", "PatientName": "Roe^Richard"}, True),
        ({"PatientID": " mrn4711", "PatientName": "Married^Jane"}, False),
    ],
)
def test_scans_of_two_patients_are_refused_without_naming_them(tmp_path, change, refused):
    later = dicom_files.series(range(12))
    for one in later:
        one.update(change)
    scans = [dicom_files.save(dicom_files.series(range(12)), tmp_path / "a"), dicom_files.save(later, tmp_path / "b")]
    mask = np.zeros((40, 36, 12), np.uint8)
    mask[10:25, 10:25, 4:8] = 1
    if refused:
        with pytest.raises(InputError, match="different patients") as caught:
            imaging.assess(scans, masks=[mask, mask])
        assert not any(word in str(caught.value) for word in ("MRN", "Doe", "Roe", "19"))
    assert imaging.assess(scans, masks=[mask, mask], same_patient=refused, restore=False).response == "SD"


@pytest.mark.parametrize("shift", [12, 16, 20, 29])
def test_a_lesion_that_has_moved_is_followed(shift):
    result = assess(at(60, 6), at(60 + shift, 6), given=1)
    assert result.response == "SD" and dice(result.mask(1).data, at(60 + shift, 6)) > 0.9


@pytest.mark.parametrize(
    ("second", "response", "total"),
    [(at(60, 6), "PR", 12), (at(70, 2), "PR", 4), (at(49, 9) | at(71, 9), "SD", 36), (NOTHING, "CR", 0)],
)
def test_what_is_left_of_a_lesion_is_outlined_from_the_follow_up(second, response, total):
    result = assess(at(60, 20), second, given=1)
    assert (result.response, sums(result)[1]) == (response, pytest.approx(total, abs=2))


@pytest.mark.parametrize(("radius", "response"), [(0, "CR"), (7, "PR")])
def test_a_lesion_beside_a_bright_membrane(radius, response):
    rest = 115 + 20 * pattern(SHAPE, 2, 1) + 110 * (abs(np.indices(SHAPE)[0] - 47) < 2)
    random = np.random.default_rng(0)
    scans = [np.where(mask, 230, rest) + random.normal(0, 4, SHAPE) for mask in (at(60, 15), at(60, radius) * radius)]
    assert imaging.assess(scans, masks=[at(60, 15)], restore=False).response == response


def test_a_neighbour_is_not_taken_for_a_lesion_that_has_gone():
    result = imaging.assess(scans_of(at(60, 7) | at(85, 7), at(85, 7)), masks=[at(60, 7)], restore=False)
    assert result.response == "CR"


@pytest.mark.parametrize(("before", "after"), [(90, 25), (90, -60), (8, 0)])
def test_a_lesion_that_has_faded_or_never_stood_out_is_not_said_to_be_gone(before, after):
    random = np.random.default_rng(0)
    tissues = TISSUE, np.where(at(60, 12), TISSUE[::-1], TISSUE)
    scans = [
        tissue + step * (at(60, 12) > 0) + random.normal(0, 5, SHAPE)
        for tissue, step in zip(tissues, (before, after), strict=True)
    ]
    result = imaging.assess(scans, masks=[at(60, 12)], restore=False)
    assert result.response == "NE" and "give a box or a mask" in result.notes[-1]


def test_the_report_has_one_grey_window_and_the_growth_since_the_last_visit(tmp_path):
    masks = at(60, 16), at(60, 8), at(60, 12)
    scans = scans_of(*masks)
    scans[2] -= 45 * masks[2]
    imaging.assess(scans, masks=masks, days=[50, 100], restore=False).write(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert re.findall("halves|doubles", page) == ["halves", "doubles"]
    drawings = [base64.b64decode(one).decode() for one in re.findall(r"svg\+xml;base64,([^\"]*)", page)[1:4]]
    pictures = [Image.open(io.BytesIO(base64.b64decode(re.search(r"png;base64,([^\"]*)", one)[1]))) for one in drawings]
    first, second, third = (np.mean(np.array(picture)[118:138, 118:138]) for picture in pictures)
    assert abs(first - second) < 10 and third < first - 40


def on_thick_slices(array):
    return imaging.Volume(array[..., 1::6], np.diag([1.0, 1, 6, 1]))


def enhancing_on_thick_slices(*masks):
    return [on_thick_slices(scan + np.float32(210) * mask) for scan, mask in zip(scans_of(*masks), masks, strict=True)]


def test_fragments_in_one_thick_slice_are_followed():
    scans = enhancing_on_thick_slices(at(60, 12), at(52, 5) | at(68, 5))
    result = imaging.assess(scans, masks=[on_thick_slices(at(60, 12))], restore=False)
    assert (result.response, sums(result)) == ("SD", [24, 20])


def test_bright_tissue_at_the_end_of_the_search_has_not_appeared():
    walls = NOTHING.copy()
    walls[[14, 106]] = 1
    scans = enhancing_on_thick_slices(at(60, 10) | walls, walls)
    assert imaging.assess(scans, masks=[on_thick_slices(at(60, 10))], restore=False).response == "CR"


def test_a_thick_slice_to_spare_is_no_doubt():
    (scan,) = enhancing_on_thick_slices(at(60, 11))
    assert imaging.segment(scan, (49, 17, 2, 72, 40, 7)).history.confidence > 0.9


def test_growth_of_non_targets_is_flagged_though_the_targets_shrink():
    result = assess(at(40, 20) + 2 * at(100, 6), at(40, 10) + 2 * at(100, 15), non_targets=[2])
    assert (result.response, [flag.name for flag in result.visits[1].flags]) == ("PR", ["non_target_growth"])


def test_progression_by_a_node_after_a_complete_response_is_explained():
    result = assess(at(40, 10), at(40, 4), at(40, 5), nodes=True)
    assert (result.response, [flag.name for flag in result.visits[2].flags]) == ("PD", ["back_after_cr"])


@pytest.mark.parametrize("role", ["non_targets", "nodes"])
def test_a_target_that_merges_under_a_label_that_counts_for_less_is_not_evaluable(role):
    result = assess(at(40, 10) + 2 * at(64, 10), 2 * (at(41, 12) | at(63, 12)), **{role: [2]})
    assert (result.response, flags(result)) == ("NE", ["merged"])


def test_a_node_that_merges_with_a_lesion_in_a_binary_mask_is_measured_with_that_lesion():
    result = assess(at(40, 11) | at(65, 10), at(41, 12) | at(63, 12), nodes=[1])
    assert (result.response, sums(result), flags(result)) == ("SD", [42, 46], ["merged"])


def test_a_mass_of_nodes_that_splits_into_normal_nodes_is_a_complete_response():
    result = assess(at(40, 15), at(32, 4) | at(48, 4), nodes=True)
    assert (result.response, sums(result)) == ("CR", [30, 16])


def test_normal_nodes_under_one_label_are_not_measurable():
    pair = at(32, 4) | at(48, 4)
    result = assess(pair + 2 * at(100, 10), pair + 2 * at(100, 10), nodes=[1])
    assert "not_measurable" in [flag.name for flag in result.lesions[0].visits[0].finding.flags]
