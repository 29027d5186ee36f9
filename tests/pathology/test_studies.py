import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from biolanes import InputError, cli, pathology
from tests.pathology.outlines import label_mask

pytestmark = pytest.mark.filterwarnings("ignore::biolanes.InputWarning")

TWO = np.kron([[1, 0, 0], [0, 0, 2]], np.ones((6, 6), int))
MASKS = [label_mask(np.random.default_rng(seed), objects=30) for seed in range(12)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(folder, masks, suffix=""):
    Path(folder).mkdir(exist_ok=True)
    for name, mask in masks.items() if isinstance(masks, dict) else enumerate(masks):
        np.save(f"{folder}/{name}{suffix}.npy", mask)


def test_empty_images_and_absent_files_do_not_flatter(capsys):
    save("truth", {"a": TWO, "b": TWO, "e": 0 * TWO})
    save("blank", {"a": 0 * TWO, "b": 0 * TWO, "e": 0 * TWO})
    save("honest", {"a": TWO, "b": TWO % 2, "e": 0 * TWO})
    save("crashed", {"a": TWO, "e": 0 * TWO})
    save("corrupt", {"a": TWO, "e": 0 * TWO})
    Path("corrupt/b.npy").write_bytes(b"\x93NUMPY")
    assert pathology.study("truth", "blank").mean["pq"] == 0
    ranking = pathology.rank("truth", ["crashed", "corrupt", "honest"])
    assert ranking.values == pytest.approx({"honest": 6 / 7, "crashed": 2 / 3, "corrupt": 2 / 3})
    assert next(iter(ranking.scores)) == "honest"
    assert cli.run(["compare", "truth", "crashed"]) == 1
    assert "no prediction for truth/b.npy" in capsys.readouterr().err
    assert pathology.study("truth", "crashed", missing="skip").pq == 1


def test_a_study_decides_once_what_its_values_number():
    full = np.kron([[1, 2]], np.ones((40, 20), int))
    save("tissue", [full, full == 1])
    with pytest.raises(InputError, match="--mask classes"):
        pathology.study("tissue", "tissue")
    save("cells", [full, TWO > 0, MASKS[0]])
    assert [scores.tp for scores in pathology.study("cells", "cells").images.values()][:2] == [2, 1]


def test_names_pair_despite_suffixes():
    save("truth", MASKS[:2], "_masks")
    save("truth", [TWO, TWO])  # the pictures
    save("model", MASKS[:2], "_cp_masks")
    study = pathology.study("truth", "model")
    assert (study.pq, list(study.images), study.unpaired) == (1, ["0_masks", "1_masks"], ["truth/0.npy", "truth/1.npy"])


@pytest.mark.parametrize(("ours", "theirs"), [("man_seg00", "mask00"), ("GT_slide", "pred-slide"), ("", "mask_")])
def test_names_pair_despite_prefixes(ours, theirs):
    save("truth", {f"{ours}{at}": MASKS[at] for at in (1, 2)})
    save("model", {f"{theirs}{at}": MASKS[at] for at in range(3)})
    study = pathology.study("truth", "model")
    assert (study.pq, len(study.images), study.unpaired) == (1, 2, [f"model/{theirs}0.npy"])


def test_a_manifest_with_groups_and_two_models():
    save("truth", MASKS)
    save("good", [mask * (mask % 9 > 0) for mask in MASKS])
    save("bad", [mask * (mask % 3 > 0) for mask in MASKS])
    rows = [f"truth/{n}.npy;bad/{n}.npy;good/{n}.npy;{'AB'[n % 2]};p{n // 3}" for n in range(12)]
    Path("m.csv").write_text(
        "\n".join(["Our cohort", "Reference;Prediction bad;Prediction good;Tissue;Patient", "", *rows])
    )
    command = "compare --manifest m.csv --rank-by recall --json r.json --table t.csv --report r.html"
    assert cli.run(command.split()) == 0
    best, worst = json.loads(Path("r.json").read_text())["predictions"]
    table = pd.read_csv("t.csv")
    own = table[(table.prediction == "prediction_good") & (table.group == "A")]
    assert (best["name"], best["resampled"], len(table)) == ("prediction_good", "patients", 24)
    assert best["groups"]["A"]["recall"] == pytest.approx(own.tp.sum() / own.reference_objects.sum())
    assert worst["against_best"]["difference"] == pytest.approx(worst["recall"] - best["recall"])
    assert worst["against_best"]["interval"][1] < 0 and worst["against_best"]["p"] == 2 / 2**4  # of four patients


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_as_a_spreadsheet_saves_it(encoding):
    save("truth", {"001": TWO, "002": TWO})
    save("model", {"001": TWO, "002": TWO * (TWO == 1)})
    Path("truth/001.jpg").touch()
    paths = (
        "reference\tprediction\ttissue\ntruth\\001.npy\tmodel\\001.npy\tCôlon\ntruth\\002.npy\tmodel\\002.npy\tcôlon"
    )
    Path("m.csv").write_text(paths, encoding)
    assert {name: group.tp for name, group in pathology.study(manifest="m.csv").groups.items()} == {"Côlon": 3}
    Path("left.wkt").write_text("POLYGON ((0 0, 6 0, 6 6, 0 6, 0 0))")
    Path("m.csv").write_text("image,tissue,patient,within\n2,B,,left.wkt\n1,A,,", encoding)
    study = pathology.study("truth", "model", manifest="m.csv")
    assert (study.groups["A"].tp, study.groups["B"].tp, study.fn) == (2, 1, 0)
    assert (study.resampled, study.unpaired) == ("images", [])


@pytest.mark.parametrize(
    ("rows", "message"),
    [("a,P1\nb,", "no patient for the image b"), ("a,P1\nb,P2\na,P3", "2 different rows"), ("a,Mü\nb,Mö", "UTF-8")],
)
def test_a_manifest_that_leaves_the_patients_in_doubt(rows, message):
    save("truth", {"a": TWO, "b": TWO})
    Path("m.csv").write_text("image,patient\n" + rows, "cp1252")
    with pytest.raises(InputError, match=message):
        pathology.study("truth", "truth", manifest="m.csv")


def test_intervals_are_those_of_a_plain_bootstrap():
    model = [mask * (mask % (2 + number) > 0) for number, mask in enumerate(MASKS)]
    study = pathology.compare(np.array(MASKS), np.array(model), axes="NYX")
    tp, objects = np.array([(scores.tp, scores.reference_objects) for scores in study.images.values()]).T
    draws = np.random.default_rng(1).integers(12, size=(20_000, 12))
    expected = np.percentile(tp[draws].sum(axis=1) / objects[draws].sum(axis=1), [2.5, 97.5])
    assert study.intervals["recall"] == pytest.approx(expected, abs=0.012)


def test_any_score_can_rank():
    models = {"shifted": np.roll(MASKS[0], 1, 0), "sparse": MASKS[0] * (MASKS[0] % 2)}
    for by, best in (("hausdorff", "sparse"), ("fn", "shifted"), ("centroid_f1", "shifted"), ("precision", "sparse")):
        assert next(iter(pathology.rank(MASKS[0], models, by=by).scores)) == best
    with pytest.raises(InputError, match="can't be ranked by 'beauty'"):
        pathology.rank(MASKS[0], models, by="beauty")


def test_many_warnings_take_one_line_and_the_report_shows_the_worst_image():
    save("truth", MASKS)
    save("model", [0 * mask for mask in MASKS[:8]] + MASKS[8:])
    save("pictures", np.zeros((12, 60, 80, 3), np.uint8))
    study = pathology.study("truth", "model", image="pictures")
    assert study.warnings == ["model/0.npy has no objects, so every score is 0 (and 7 more like it)"]
    assert study.report_page().count(b", PQ 0.00. Around") == 2 * 6  # in a caption and in its alt text


def test_worker_processes_give_the_same_study():
    save("truth", MASKS * 15)
    save("model", [np.roll(mask, 1, 0) for mask in MASKS] * 15)
    assert (
        pathology.study("truth", "model", threads=4).to_dict() == pathology.study("truth", "model", threads=1).to_dict()
    )


def test_class_masks_in_folders():
    save("truth", [TWO, TWO], "_masks")
    save("classes", [TWO, 3 * (TWO > 0)], "_class")
    save("some", [TWO])
    assert pathology.study("truth", "truth", class_masks=("classes", "classes")).class_dice == dict.fromkeys("123", 1)
    study = pathology.study("truth", "truth", class_masks=("classes", "some"))
    assert study.failures == ["some has no class mask for 1_masks"]
