"""The slides of a study as coarse steps."""

import json
from pathlib import Path

import numpy as np
import pytest

from biolanes import cli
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
