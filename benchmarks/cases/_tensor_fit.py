"""The diffusion-tensor fit of examples/, beside DIPY's, on its phantom."""

import runpy
import sys

from cases import _linalg_problems  # noqa: F401  (it settles OpenBLAS's environment)

# isort: split
import nibabel
import numpy as np
from harness import ROOT, Process, Setting, Trial

from biolanes import flow

SCRIPT = ROOT / "examples" / "diffusion_tensor.py"
example = runpy.run_path(str(SCRIPT))
SIZE = 30

DIPYS_SCRIPT = """
import sys
from dipy.core.gradients import gradient_table
from dipy.io.image import load_nifti, save_nifti
from dipy.reconst.dti import TensorModel
signals, affine = load_nifti(sys.argv[1])
fa = TensorModel(gradient_table(sys.argv[2], bvecs=sys.argv[3])).fit(signals).fa
save_nifti(sys.argv[4], fa.astype("float32"), affine)
"""


def agree(ours: np.ndarray, theirs: np.ndarray) -> bool:
    return bool(np.abs(ours - theirs).max() < 1e-6)


def as_calls(setting: Setting) -> Trial:
    from dipy.core.gradients import gradient_table
    from dipy.reconst.dti import TensorModel

    signals, b_values, directions, _ = example["phantom"](SIZE)
    model = TensorModel(gradient_table(b_values, bvecs=directions))

    def ours() -> np.ndarray:
        with flow.Runtime(setting.threads):
            return example["fractional_anisotropy"](example["fit"](signals, b_values, directions)[0])

    return Trial(ours, {"DIPY": lambda: model.fit(signals).fa}, agree)


def as_commands(setting: Setting) -> Trial:
    signals, b_values, directions, _ = example["phantom"](SIZE)
    files = [setting.scratch / f"dwi.{ending}" for ending in ("nii", "bval", "bvec")]
    nibabel.save(nibabel.Nifti1Image(signals, np.eye(4)), files[0])
    np.savetxt(files[1], b_values[None])
    np.savetxt(files[2], directions.T)

    def process(name: str, *words: object) -> Process:
        path = setting.scratch / f"{name}.nii"
        return Process([sys.executable, *words, path], lambda: nibabel.load(path).get_fdata(), removes=[path])

    return Trial(process("ours", SCRIPT, *files, "-o"), {"DIPY": process("dipy", "-c", DIPYS_SCRIPT, *files)}, agree)
