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
