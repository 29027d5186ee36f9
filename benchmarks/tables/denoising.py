"""How near `imaging.denoise` and its peers come to real scans that were given noise or blur, on one thread."""

import functools

import numpy as np
from cases import _imaging_peers as peers
from cases._restoration import Job, part_of, spoil
from harness import Rows, Setting, race, table

from biolanes import imaging

SCANS = {  # No default was chosen on these.
    "T1 brain, 256 x 256 x 27": ("contrasts/t1w", np.s_[:]),
    "FLAIR, 320 x 320 x 27": ("contrasts/flair", np.s_[:]),
    "Slab, 256 x 5 x 27": ("contrasts/t1w", np.s_[:, 126:131]),
    "Slice, 320 x 320": ("contrasts/flair", np.s_[:, :, 13]),
}
TASKS = [("nlm", 0.05), ("nlm", 0.09), ("tv", 0.05), ("tv", 0.09), ("blur", 0.02)]


def cell(job: Job, threads: int) -> str:
    """The gain on the fastest peer, and the PSNR of biolanes and of the best peer."""
    rivals = [functools.partial(peers.restore, job.noisy.data, *arguments) for arguments in job.peers(threads).values()]
    (seconds, ours), *others = race([lambda: imaging.denoise(job.noisy, threads=threads, **job.options), *rivals], 1)
    best = max(job.psnr(image) for _, image in others)
    return f"{min(theirs for theirs, _ in others) / seconds:.1f}x, {job.psnr(ours):.1f} / {best:.1f}"


@table("Scan | Non-local means, 5% | 9% | TV, 5% | 9% | Deblurring")
def scans(setting: Setting) -> Rows:
    for name, part in SCANS.items():
        scan = part_of(setting, *part)
        yield [name, *(cell(spoil(scan, method, "rician", share, setting.seed), 1) for method, share in TASKS)]
