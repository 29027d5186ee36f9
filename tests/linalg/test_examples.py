"""The diffusion-tensor example."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from biolanes import InputError

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(ROOT / "examples" / "diffusion_tensor.py"))


def test_the_phantom_is_recovered_around_a_bad_voxel(example):
    signals, b_values, directions, truth = example["phantom"](14)
    signals[3, 4, 5, 6] = np.nan
    fa = example["fractional_anisotropy"](example["fit"](signals, b_values, directions)[0])
    assert np.argwhere(np.isnan(fa)).tolist() == [[3, 4, 5]]
    assert np.nanmax(np.abs(fa - truth)) < 0.08


@pytest.mark.parametrize("image", ["small_64D.nii", "small_101D.nii.gz"])
def test_the_fit_is_dipys(image, example, shared, tmp_path):
    nibabel, dti = pytest.importorskip("nibabel"), pytest.importorskip("dipy.reconst.dti")
    from dipy.core.gradients import gradient_table
    from dipy.io.gradients import read_bvals_bvecs

    files = [
        str(shared / "linalg/dwi" / name)
        for name in (image, *(image.split(".")[0] + end for end in (".bval", ".bvec")))
    ]
    signals, (b_values, directions) = nibabel.load(files[0]).get_fdata(), read_bvals_bvecs(*files[1:])
    expected = dti.TensorModel(gradient_table(b_values, bvecs=directions)).fit(signals)
    example["main"]([*files, "-o", str(tmp_path / "fa.nii")])
    assert_allclose(nibabel.load(tmp_path / "fa.nii").get_fdata(), expected.fa, atol=1e-7)
    values, vectors = example["fit"](signals, *example["read_gradients"](*files[1:], len(b_values)))
    assert_allclose(values[..., ::-1], expected.evals, atol=1e-14)
    assert_allclose(np.abs((vectors[..., -1] * expected.evecs[..., 0]).sum(-1)), 1)


@pytest.mark.parametrize(
    "text", ["0 1.5\n2 -3", "\ufeffx;y\r\n\r\n0;1.5\r\n2;-3\r\n", '# made by hand\n"0",1.5\n2, -3\n,\n']
)
def test_tables_as_people_save_them(text, example, tmp_path):
    (tmp_path / "table").write_text(text, "utf-8")
    assert_array_equal(example["read_table"](tmp_path / "table"), [[0, 1.5], [2, -3]])


def test_any_table_is_read_back(example, tmp_path, rng):
    for _ in range(40):
        table, path = rng.standard_normal(rng.integers(1, 6, 2)), tmp_path / "a table é"
        between, end, minus = (
            rng.choice(each) for each in ([" ", "\t", ",", "; "], ["\n", "\r\n\r\n"], ["-", "\u2212"])
        )
        text = end.join(["Subject 12", *(between.join(map(repr, row)) for row in table.tolist())])
        path.write_bytes(text.replace("-", minus).encode())
        assert_array_equal(example["read_table"](path), table)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0,5;1,5", "commas"),
        ("1 2\n3 x", "line 2"),
        ("1 2\n3", "line 2: 1 num"),
        ("0 n/a 1\n1 2 3", "line 1: 'n/a'"),
        ("", "no numbers"),
        ("1" * 5_000_001, "too many"),
    ],
    ids=lambda text: text[:12],
)
def test_bad_tables_name_the_cause(text, cause, example, tmp_path):
    (tmp_path / "table").write_text(text)
    with pytest.raises(InputError, match=cause):
        example["read_table"](tmp_path / "table")
