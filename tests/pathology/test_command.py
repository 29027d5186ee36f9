import csv
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import shapely

from biolanes import InputWarning, cli, pathology
from tests.pathology.outlines import feature, label_mask, nuclei, nudged, reference_scores, write_geojson

ROOT = Path(__file__).parents[2]
TRUTH = nuclei(np.random.default_rng(0), 40, 300)
MODEL = np.append(nudged(np.random.default_rng(1), TRUTH[:35]), shapely.box(400, 0, 410, 10))
AWKWARD = "=1+1<b>$x^$"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_geojson(tmp_path / "truth.geojson", [feature(cell, classification=AWKWARD) for cell in TRUTH])
    write_geojson(tmp_path / "<i>.geojson", MODEL)
    return tmp_path


def run(line, status=0):
    assert cli.run(["compare", *line.split()]) == status
    return json.loads(Path("s.json").read_text()) if "s.json" in line else None


def test_every_output_of_one_comparison(capsys):
    scores = run("truth.geojson <i>.geojson --json s.json --pairs p.csv --report r.html --geojson v.geojson")
    expected = reference_scores(TRUTH, MODEL)
    assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=1e-9)
    assert re.search(rf"PQ +{scores['pq']:.4f} +DQ x SQ", capsys.readouterr().out)

    with open("p.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    verdicts = [
        item["properties"]["classification"]["name"] for item in json.loads(Path("v.geojson").read_text())["features"]
    ]
    for name, key in (("matched", "tp"), ("missed", "fn"), ("extra", "fp")):
        assert [row["status"] for row in rows].count(name) == verdicts.count(name) == scores[key]
    assert np.mean([float(row["iou"]) for row in rows if row["iou"]]) == pytest.approx(scores["mean_pair_iou"])
    assert rows[0]["reference_class"] == "'" + AWKWARD

    page = Path("r.html").read_text()
    assert "&lt;i&gt;.geojson" in page and "=1+1&lt;b&gt;" in page and "<i>" not in page
    assert page.count('<img src="data:') >= 4


def test_json_alone_goes_to_standard_output():
    command = [sys.executable, "-m", "biolanes", "compare", "truth.geojson", "-", "--json", "-", "--pairs", "p.parquet"]
    done = subprocess.run(command, input=Path("truth.geojson").read_bytes(), capture_output=True, check=True)
    assert json.loads(done.stdout)["pq"] == 1
    assert pyarrow.parquet.read_table("p.parquet")["reference_class"][0].as_py() == AWKWARD


def test_written_geojson_is_valid_and_keeps_every_area():
    noise = np.random.default_rng(2).integers(0, 3, (12, 12))
    paths = [
        np.array([[0, 0], [9, 9], [9, 0], [0, 9]]),
        np.array([[0, 0], [5, 5]]),
        np.array([[0, 0], [0, 2], [3, 0.1]]),
    ]
    for source in (noise, paths, label_mask(np.random.default_rng(3))):
        with pytest.warns(InputWarning):
            result = pathology.compare(source, [], mask="objects")
        result.write_geojson("v.geojson")
        written = shapely.get_parts(shapely.from_geojson(Path("v.geojson").read_text()))
        assert shapely.is_valid(written).all()
        assert shapely.area(written) == pytest.approx(result.reference.areas)


def test_a_study_pools_images_and_names_what_it_leaves_out(folder, capsys):
    for side in "ab":
        (folder / side).mkdir()
    for name, (ours, theirs) in {"one.x": (TRUTH, MODEL), "two": (TRUTH[:5], TRUTH[:5]), "bad": (TRUTH, MODEL)}.items():
        write_geojson(folder / f"a/{name}.geojson", ours)
        (folder / f"b/{name.upper()}.wkt").write_text(
            "\n".join(shapely.to_wkt(theirs, -1))[: -5 if name == "bad" else None]
        )
    write_geojson(folder / "b/lonely.json", MODEL)
    scores = run("a b --json s.json --pairs p.csv --report r.html", status=1)
    errors = capsys.readouterr().err
    assert "lonely.json has no partner" in errors and "BAD.wkt: object 36" in errors
    far = shapely.transform(TRUTH[:5], lambda points: points + 1000)
    expected = reference_scores(np.append(TRUTH, far), np.append(MODEL, far))
    assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=1e-9)
    assert [image["name"] for image in scores["images"]] == ["one.x", "two"]
    assert scores["mean_over_images"]["pq"] == pytest.approx((reference_scores(TRUTH, MODEL)["pq"] + 1) / 2)
    assert Path("p.csv").read_text().startswith('"image","reference_id"')
    (folder / "a/bad.geojson").unlink()
    assert [row["name"] for row in run("a b a --json s.json")["predictions"]] == ["a", "b"]


def test_ranking_and_consensus(folder):
    cells = shapely.box(20 * np.arange(6), 0, 20 * np.arange(6) + 10, 10)
    for name, kept, shift in (("p", [0, 1, 2, 5], -1), ("q", [0, 1, 3], 0), ("r", [0, 2, 3, 4], 1)):
        write_geojson(
            folder / name, shapely.transform(cells[kept], lambda points, by=shift: points + np.array([by, 0]))
        )
    write_geojson(folder / "all", cells)
    scores = run("all p q r --json s.json --consensus c.geojson --rank-by sq --report r.html")
    assert [(row["rank"], row["name"]) for row in scores["predictions"]] == [(1, "q"), (2, "p"), (3, "r")]
    features = json.loads(Path("c.geojson").read_text())["features"]
    agreed = {
        shapely.geometry.shape(item["geometry"]).bounds[0]: item["properties"]["measurements"]["Votes"]
        for item in features
    }
    assert sorted(round(left / 20) for left in agreed) == [0, 1, 2, 3]
    assert agreed[0] == 3  # the middle one of the three outlines


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("truth.geojson absent --json s2.json", "absent: can't be read"),
        ("truth.geojson <i>.geojson --geojson truth.geojson", "would overwrite the input"),
        ("truth.geojson <i>.geojson --consensus s2.json", "at least two predictions"),
        ("truth.geojson . --json s2.json", "not a folder"),
        ("truth.geojson <i>.geojson --offset 1,2,3", "two with a comma"),
    ],
)
def test_bad_commands_leave_nothing_behind(folder, capsys, line, cause):
    run(line, status=1)
    assert cause in capsys.readouterr().err
    assert len(list(folder.iterdir())) == 2


def test_the_example_and_the_manual(folder, capsys):
    runpy.run_path(str(ROOT / "examples/compare_segmentations.py"), run_name="__main__")
    manual = (ROOT / "docs/pathology.md").read_text()
    command, output = re.search(r"\$ biolanes compare ([^\n]*)\n(.*?)```", manual, re.DOTALL).groups()
    capsys.readouterr()
    run(command)
    assert capsys.readouterr().out == output
