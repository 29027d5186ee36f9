"""The slides of a study as coarse steps."""

import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from biolanes import cli
from biolanes.flow import coarse
from tests.flow import spread

shapely = pytest.importorskip("shapely")
from tests.pathology.outlines import nuclei, nudged, write_geojson  # noqa: E402


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    for folder in "truth", "found":
        Path(folder).mkdir()
    for number in range(4):
        objects = list(nuclei(random, 20, 150))
        write_geojson(Path(f"truth/{number}.geojson"), objects)
        write_geojson(Path(f"found/{number}.geojson"), list(nudged(random, objects)) if number else [])
    write_geojson(Path("region.geojson"), [shapely.box(0, 0, 100, 150)])


def compare(status=0, **options):
    command = "compare truth found --metrics all --within region.geojson --json out.json --pairs out.csv"
    assert cli.run(command.split() + spread.flags(options)) == status
    return json.loads(Path("out.json").read_text()), Path("out.csv").read_text()


def test_on_a_cluster_and_resumed(cluster, tmp_path):
    scores, _ = spread.check(compare, cluster, tmp_path / "steps", 4)
    assert scores["warnings"][0].startswith("found/0.geojson has no objects")
    Path("found/1.geojson").write_bytes(Path("truth/1.geojson").read_bytes())
    assert compare(resume="steps") == compare()
    assert len(list(Path("steps").iterdir())) == 5


def test_bad_slides_are_reported_and_the_rest_finish(cluster):
    Path("found/1.geojson").write_text('{"type": "FeatureCollection", "features": [{')
    Path("found/2.geojson").unlink()
    Path("found/2.geojson").symlink_to("gone")
    scores, _ = found = compare(1, cluster=cluster, resume="steps")
    assert found == compare(1)
    assert [image["name"] for image in scores["images"]] == ["0", "3"]
    assert len(scores["failures"]) == len(list(Path("steps").iterdir())) == 2


def test_one_slide_is_refused(capsys):
    assert cli.run(["compare", "truth/1.geojson", "found/1.geojson", "--resume", "steps"]) == 1
    assert "need a folder on each side" in capsys.readouterr().err


def test_a_study_resumes_in_another_folder(tmp_path, monkeypatch):
    expected = compare(resume=tmp_path / "steps")
    shutil.copytree(tmp_path, tmp_path / "moved", ignore=shutil.ignore_patterns("moved", "steps"))
    monkeypatch.chdir(tmp_path / "moved")
    with mock.patch.object(coarse, "perform", side_effect=AssertionError):
        assert compare(resume=tmp_path / "steps") == expected


def test_a_slide_that_is_replaced_during_its_step_fails_and_is_not_kept():
    perform = coarse.perform
    original = Path("found/1.geojson").read_bytes()

    def replacing(function, arguments, milestones):
        if arguments[0][1].path.endswith("1.geojson"):
            shutil.copy("truth/1.geojson", "found/1.geojson")
        return perform(function, arguments, milestones)

    with mock.patch.object(coarse, "perform", replacing):
        (failure,) = compare(1, resume="steps")[0]["failures"]
    assert "found/1.geojson: has changed while it was in use" in failure
    Path("found/1.geojson").write_bytes(original)
    assert compare(resume="steps") == compare()
