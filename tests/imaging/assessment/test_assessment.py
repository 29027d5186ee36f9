import base64
import datetime
import io
import json
import math
import re
import runpy
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import cdist, pdist

from biolanes import InputError, InputWarning, cli, imaging
from biolanes.imaging import Volume
from biolanes.imaging.assessment.measures import axial_axis, measure
from tests.imaging.lesions import box_of, dice, grown, lesion, pattern

ROOT = Path(__file__).parents[3]
SPACING = (1.25, 1.25, 2)
pytestmark = pytest.mark.filterwarnings("ignore::biolanes.InputWarning")


def ball(scale=1.0, seed=0, **options):
    return lesion("ball", **{"spacing": SPACING, "side": 80, "scale": scale, "seed": seed, "noise": 4} | options)


@pytest.mark.parametrize("seed", range(6))
def test_the_longest_diameter_is_that_of_all_pairs_in_a_slice(seed):
    offsets = np.indices((24, 24, 24)).T - 12
    mask = 8 + pattern((24, 24, 24), 3, seed) > np.linalg.norm(offsets, axis=-1).T
    affine = np.diag([0.7, 1.1, 2.5, 1])[:, [*np.roll(range(3), seed), 3]]
    affine[0, :3] += 0.1 * affine[1, :3]
    axis = axial_axis(affine, mask.shape)
    assert affine[2, axis] == 2.5
    voxels = np.argwhere(mask)
    expected = max(pdist(voxels[voxels[:, axis] == k] @ affine[:3, :3].T).max(initial=0) for k in range(24))
    size = measure(mask, affine, axis)
    assert size.longest_diameter_mm == pytest.approx(expected)
    assert size.volume_ml == pytest.approx(mask.sum() * 0.7 * 1.1 * 2.5 / 1000)


@pytest.mark.parametrize("degrees", [0, 20, 45, 77])
def test_an_ellipses_diameters(degrees):
    x, y = np.indices((121, 121)) * 0.5 - 30
    turned = (x + 1j * y) * np.exp(1j * np.radians(degrees))
    size = measure((np.hypot(turned.real / 25, turned.imag / 9) <= 1)[..., None], np.diag([0.5, 0.5, 3, 1]), 2)
    assert size[1:3] == pytest.approx((50, 18), abs=0.6)


@pytest.mark.parametrize(("scale", "response"), [(0.35, "PR"), (0.8, "SD"), (1.35, "PD"), (2.0, "PD")])
def test_a_clear_lesion_is_followed_through_any_change_and_new_units(scale, response):
    (before, truth), (after, later) = ball(), ball(scale, seed=1)
    after = after.with_data(np.roll(after.data, (3, -2, 1), (0, 1, 2)) * 1.7)
    result = imaging.assess([before, after], boxes=box_of(truth), days=[100])
    seen = result.lesions[0].visits[1]
    assert seen.volume_ml == pytest.approx(later.sum() * after.voxel_ml, rel=0.06)
    assert dice(result.mask(1).data, np.roll(later, (3, -2, 1), (0, 1, 2))) > 0.93
    assert seen.doubling_time_days == pytest.approx(100 / math.log2(later.sum() / truth.sum()), rel=0.1)
    assert (result.response, seen.within_noise) == (response, False)


def test_a_lesion_that_has_gone_is_a_complete_response():
    before, truth = ball()
    result = imaging.assess([before, ball(contrast=0, seed=1)[0]], points=[(32, 32, 20)], days=[30])
    seen = result.lesions[0].visits[1]
    assert (result.response, seen.volume_ml, seen.doubling_time_days) == ("CR", 0, None)
    assert dice(result.mask(0).data, truth) > 0.97


@pytest.mark.parametrize(("noise", "seed"), [(0, 0), (5, 1), (5, 2), (5, 3)])
def test_no_speck_is_left_of_a_lesion_in_featureless_surroundings(noise, seed):
    truth = np.linalg.norm(np.indices((50, 50, 50)) - 25, axis=0) <= 8
    before, after = (np.random.default_rng(number).normal(0, noise, truth.shape) for number in (0, seed))
    result = imaging.assess([before + 100 * truth, after], boxes=[box_of(truth, 0.1)])
    assert result.response == "CR" and dice(result.mask(0).data, truth) > 0.99


@pytest.mark.parametrize("later", [{}, {"contrast": 55}, {"spacing": (1, 1, 2.5)}])
def test_no_change_of_size_is_within_the_noise(later):
    before, truth = ball()
    seen = imaging.assess([before, ball(seed=1, **later)[0]], boxes=[box_of(truth)]).lesions[0].visits[1]
    assert seen.within_noise and abs(seen.volume_change_percent) < 5


def test_a_lesion_without_contrast_is_followed_by_its_tissue():
    scan, truth = ball(contrast=0, noise=0)
    visits = grown(scan.with_data(scan.data + 8 * pattern(scan.shape, 1, 9)), truth, 1.4)
    result = imaging.assess(visits, masks=truth)
    np.testing.assert_array_equal(result.mask(0).data, truth)
    assert result.lesions[0].visits[1].volume_change_percent == pytest.approx(40, abs=5)


def test_in_2d(tmp_path):
    (before, truth), (after, later) = (ball(scale, spacing=(0.5, 0.5)) for scale in (1, 1.4))
    result = imaging.assess([before, after], boxes=[box_of(truth)])
    result.write(tmp_path)
    assert result.response == "PD" and dice(imaging.read(tmp_path / "mask_1.nii.gz").data, later) > 0.98


def test_a_lesion_that_a_later_scan_does_not_cover_is_not_evaluable(tmp_path):
    scan, truth = ball()
    scan = scan.with_data(scan.data + 20 * pattern(scan.shape, 1.5, 4))
    for planes in (12, 20):
        with pytest.warns(InputWarning, match="side the scan"):
            result = imaging.assess([scan, scan.with_data(scan.data[..., :planes])], masks=[truth])
        result.write(tmp_path)
        assert result.response == "NE" and result.lesions[0].visits[1].volume_change_percent is None


def test_dates_give_the_days_and_appear_in_no_output(tmp_path):
    scan, truth = ball()
    scans = [replace(scan, date=datetime.date(2011, month, 17), name="Doe^Jane.nii") for month in (3, 5)]
    result = imaging.assess(scans, masks=[truth, truth * np.uint8(255)])
    result.write(tmp_path)
    assert [visit.days for visit in result.visits] == [0, 61] and result.lesions[0].visits[1].volume_change_ml == 0
    for name in ("report.html", "report.json"):
        assert not re.search(r"Doe\b|2011-?0", re.sub(r"base64,[^\"]*", "", (tmp_path / name).read_text()))
    with pytest.raises(InputError, match="scanned before"):
        imaging.assess(scans[::-1], masks=[truth])


def test_the_command_with_several_lesions_a_node_and_masks_on_another_grid(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    truths = []
    for visit, scale in enumerate((1.6, 1.3, 0.55)):
        scan, mask = lesion("ball", SPACING, side=50, scale=scale * 0.7, seed=visit)
        other, node = lesion("ball", SPACING, side=50, scale=scale * 0.6, seed=visit + 5)
        truths.append(np.concatenate([mask * np.uint8(2), node * np.uint8(7)]))
        imaging.write(scan.with_data(np.concatenate([scan.data, other.data])), f"scan {visit}.nii")
        flip = np.diag([-1, 1, 1, 1]) + np.outer([79, 0, 0, 0], [0, 0, 0, 1])
        imaging.write(Volume(truths[-1][::-1], scan.affine @ flip), f"mask{visit}.nii")
    line = ["assess", *(f"scan {visit}.nii" for visit in range(3)), "-o", "out/put", "--mask", "mask0.nii", "mask1.nii"]
    assert cli.run([*line, "--node", "7", "--days", "10,50,100"]) == 0
    printed = capsys.readouterr().out
    assert "response: PR" in printed and "new lesions: not looked for" in printed
    report = json.loads(Path("out/put/report.json").read_text())
    assert [(one["label"], one["node"]) for one in report["lesions"]] == [(2, False), (7, True)]
    assert [(visit["days"], visit["response"]) for visit in report["visits"]] == [(0, None), (40, "SD"), (90, "PR")]
    first, second = (one["visits"][0] for one in report["lesions"])
    assert (
        report["visits"][0]["sum_of_diameters_mm"] == first["longest_diameter_mm"] + second["perpendicular_diameter_mm"]
    )
    masks = [imaging.read(f"out/put/{visit['mask_file']}").data for visit in report["visits"]]
    np.testing.assert_array_equal(masks[:2], truths[:2])
    assert all(dice(masks[2] == label, truths[2] == label) > 0.85 for label in (2, 7))
    assert report["lesions"][0]["visits"][2]["volume_ml"] == pytest.approx((masks[2] == 2).sum() * 3.125e-3)
    page = Path("out/put/report.html").read_text()
    assert "not a medical device" in page and not re.search(r"(src|href)=\"(?!data:)|<script", page)


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("a.nii", "either with --box"),
        ("a.nii --box 90,0,0,99,9,9", "outside the image"),
        ("far.nii --box 9,9,9,20,20,20", "don't overlap"),
        ("a.nii --mask far.nii", "far.nii: the mask does not overlap"),
        ("a.nii --mask empty.nii", "has 0 labels"),
        ("a.nii --box 9,9,9,20,20,20 --days 5 3", "rising order"),
        ("a.nii --box 9,9,9,20,20,20 --node 2", "no lesion 2"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(tmp_path, monkeypatch, capsys, more, cause):
    monkeypatch.chdir(tmp_path)
    scan, truth = ball(side=50)
    imaging.write(scan, "a.nii")
    imaging.write(scan.with_data(0 * truth), "empty.nii")
    imaging.write(Volume(truth, scan.affine + np.outer([500, 0, 0, 0], [0, 0, 0, 1])), "far.nii")
    assert cli.run(["assess", "-o", "out", "a.nii", *more.split()]) == 1
    assert cause in capsys.readouterr().err and not Path("out").exists()


@pytest.mark.parametrize(("name", "ratio"), [("sts042_mr_t1", 1.5), ("brain1_mr", 0.6)])
def test_a_real_lesion_with_a_known_change(shared, name, ratio):
    scan, mask = (imaging.read(shared / "imaging" / "tumours" / f"{name}{end}.nii.gz") for end in ("", "_mask"))
    result = imaging.assess(grown(scan, mask.data > 0, ratio), boxes=[box_of(mask.data)])
    assert result.lesions[0].visits[1].volume_change_percent == pytest.approx(100 * (ratio - 1), abs=5)


def test_the_pictures_show_the_lesion_where_it_is(tmp_path):
    scan, truth = ball(noise=0)
    scan.data[44:48, 40:44, 18:23] = 900  # to the patient's right and front, which is at the top left
    imaging.assess([scan, scan], masks=[truth, truth]).write(tmp_path)
    addresses = re.findall(r"data:image/svg\+xml;base64,([^\"]*)", (tmp_path / "report.html").read_text())
    trend, baseline = (ElementTree.fromstring(base64.b64decode(address)) for address in addresses[:2])
    assert {"baseline", "follow-up 1", "lesion 1", "progression"} <= set(trend.itertext())
    axial = baseline.find("{*}svg")
    greys = np.array(Image.open(io.BytesIO(base64.b64decode(axial[0].get("href").partition(",")[2]))))
    assert (np.argwhere(greys == 255).max(axis=0) < 100).all() and [*axial.itertext()] == ["R", "A"]
    lines = (line.get("points").replace(",", " ").split() for line in axial.findall(".//{*}polyline")[:2])
    outline, longest = (np.float32(numbers).reshape(-1, 2) for numbers in lines)
    bright = np.argwhere((greys[::-1] > 128) & (greys[::-1] < 250))[:, ::-1]
    assert outline.mean(axis=0) == pytest.approx(np.median(bright, axis=0), abs=3)
    assert cdist(longest, outline).min(axis=1).max() < 6  # half a voxel


def test_the_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["assess.py"])
    runpy.run_path(str(ROOT / "examples" / "assess.py"))
    assert re.findall(r"[A-Z]{2}", capsys.readouterr().out) == ["PR", "PD"]
