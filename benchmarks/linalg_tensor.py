"""The diffusion-tensor fit of examples/, beside DIPY's, on its small_64D sample tiled to 50,000 voxels."""

import runpy
from pathlib import Path

from linalg_stacks import best_seconds

# isort: split
import nibabel
import numpy as np
from dipy.core.gradients import gradient_table
from dipy.data import get_fnames
from dipy.reconst.dti import TensorModel

example = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "diffusion_tensor.py"))
dwi, bval, bvec = get_fnames(name="small_64D")
signals = np.tile(np.asarray(nibabel.load(dwi).dataobj), (5, 5, 2, 1))
b_values, directions = example["read_gradients"](bval, bvec, signals.shape[-1])
model = TensorModel(gradient_table(b_values, bvecs=directions))


def ours() -> np.ndarray:
    return example["fractional_anisotropy"](example["fit"](signals, b_values, directions)[0])


difference = np.abs(ours() - model.fit(signals).fa).max()
seconds, peer = best_seconds(ours, budget=0.3), best_seconds(lambda: model.fit(signals).fa, budget=0.3)
print(f"biolanes {seconds * 20:.3f} and DIPY {peer * 20:.1f} us a voxel: {peer / seconds:.0f}x, target 20")
print(f"FA differs by at most {difference:.1e}", "WRONG" * (not difference < 1e-8))
