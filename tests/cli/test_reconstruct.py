import json
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

from biolanes import cli, imaging
from tests.imaging import phantoms

ROOT = Path(__file__).parents[2]


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return runpy.run_path(str(ROOT / "examples/reconstruct.py"))


def run(line):
    return cli.run(["reconstruct", *shlex.split(line)])


def test_the_manuals_commands_give_the_discs(example, capsys):
    manual = (ROOT / "docs/reconstruction.md").read_text()
    for line in re.findall(r"(?m)^biolanes reconstruct (.*\.npz.*)", manual):
        assert run(line) == 0
    ct, mri = imaging.read("ct.nii.gz"), imaging.read("mri.nii.gz")
    assert phantoms.relative_error(ct, example["truth"]) < 0.06
    assert phantoms.relative_error(mri, example["truth"]) < 0.02
    assert (ct.spacing, ct.modality, mri.modality) == ((0.5, 0.5), "CT", "MR")
    assert re.search(r"attenuation per mm\naxis: 66\.[45]", capsys.readouterr().out)
    assert imread("ct.png").std() > 0.2


def test_options_reach_the_library(example):
    assert run("mri mri.npz -o k.npy --complex --method Wavelet --iterations 5 --strength 2 --threads 1") == 0
    expected = imaging.reconstruct_mri("mri.npz", part="complex", method="wavelet", iterations=5, strength=2)
    np.testing.assert_array_equal(np.load("k.npy"), expected.data)


def test_a_cone_beam_takes_its_geometry_from_a_file_and_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    geometry = imaging.Geometry(np.arange(90) * 4, 40, 36, "cone", 0.4, None, 50, 50)
    np.save("views.npy", phantoms.integrals(geometry, 3.8))
    Path("scan.toml").write_text(
        'beam = "cone"\narc = 360\npixel_size = 0.4\nsource_distance = 9\ndetector_distance = 50'
    )
    assert run("ct views.npy -o out.nrrd --geometry scan.toml --source-distance 50 --method fbp --preview out.png") == 0
    volume = imaging.read("out.nrrd")
    assert phantoms.relative_error(volume, phantoms.truth(geometry, 3.8)) < 0.2
    np.testing.assert_allclose(volume.affine @ [19.5, 20.5, 17.5, 1], [0, 0.2, 0, 1], atol=1e-6)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "ct|mri"),
        ("ct mri.npz -o out.nii", "mri.npz: the data must be real"),
        ("mri ct.npz -o out.nii", "ct.npz: must be complex"),
        ("ct missing.h5 -o out.nii", "missing.h5: can't be read"),
        ("mri mri.npz -o out.nrrd --complex", "can't hold complex"),
        ("ct ct.npz -o out.txt", "must end in"),
        ("ct ct.npz -o out.nii --preview nowhere/out.png", "folder does not exist"),
        ("ct ct.npz -o out.nii --size 999999", "too large for memory"),
        ("ct ct.npz -o out.npy --flat out.npy", "would overwrite the input"),
    ],
)
def test_bad_input_gives_one_line_and_no_file(example, capsys, line, cause):
    assert run(line) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message
    assert not list(Path().glob("out*"))


@pytest.mark.parametrize("kind", ["ct", "mri"])
def test_an_assessment_takes_raw_scans(tmp_path, monkeypatch, capsys, kind):
    monkeypatch.chdir(tmp_path)
    geometry = imaging.Geometry(np.arange(40) * 4.5, 48, 40)
    for name, radius in (("before", 0.25), ("after", 0.32)):
        parts = [*phantoms.HEAD[:2], (0.5, (0.1, 0.2, 0), (radius,) * 3, 0)]
        if kind == "ct":
            np.savez(name, sinogram=phantoms.integrals(geometry, 22, parts=parts), theta=geometry.angles)
            Path(f"{name}.toml").write_text("pixel_size = 2")
        else:
            image = phantoms.voxels((48, 48, 40), (1, 1, 1), 22, parts=parts)
            np.savez(name, kspace=phantoms.kspace(image, 1, phantoms.pattern((48, 40), 3, 10), 0.01)[0], voxel_size=1)
    assert cli.run(["assess", "before.npz", "after.npz", "--box", "20,22,14,32,34,26", "-o", "report"]) == 0
    visits = json.loads(Path("report/report.json").read_text())["lesions"][0]["visits"]
    expected = 4 / 3 * np.pi * (np.array([0.25, 0.32]) * (4.4 if kind == "ct" else 2.2)) ** 3
    assert [visit["volume_ml"] for visit in visits] == pytest.approx(expected, rel=0.1)
    if kind == "ct":
        result = imaging.assess(["before.npz", "after.npz"], boxes=[(20, 22, 14, 32, 34, 26)])
        assert result.lesions[0].visits[1].volume_ml == pytest.approx(visits[1]["volume_ml"], rel=1e-3)


@pytest.mark.parametrize("kind", ["ct", "mri"])
def test_a_scan_without_a_pixel_size_cannot_be_measured(tmp_path, monkeypatch, capsys, kind):
    monkeypatch.chdir(tmp_path)
    geometry = imaging.Geometry(np.arange(20) * 9.0, 24, 2)
    np.savez("ct", sinogram=phantoms.integrals(geometry, 10), theta=geometry.angles)
    np.savez("mri", kspace=phantoms.kspace(phantoms.head_image((24, 24)))[0])
    assert run(f"{kind} {kind}.npz -o out.nii") == 0 and not imaging.read("out.nii").has_spacing
    assert cli.run(["assess", f"{kind}.npz", f"{kind}.npz", "--box", "8,8,0,16,16,1", "-o", "report"]) == 1
    assert "has no pixel spacing" in capsys.readouterr().err
