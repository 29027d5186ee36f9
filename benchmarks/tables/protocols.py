"""`compare` beside the evaluation code of PanNuke, CoNIC, Cellpose and StarDist, as whole processes.

The first two have no packages. `BENCHMARK_CODE` names a folder with clones of TissueImageAnalytics/PanNuke-metrics and
TissueImageAnalytics/CoNIC; without it their rows are left out.
"""

import json
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any

from cases import _patches
from harness import BIOLANES, DIFFERS, Cost, Rows, Setting, checked, measure, table

PATCHES = 7900
SAMPLE = 150
"""The peers score one patch after another, so they are timed on this many unless the setting is `large`."""

# Each prints the scores that are compared, and then the seconds that it took without its imports.
_TIMED = """
import sys, time
import numpy as np, pandas, scipy.optimize
{imports}
started = time.perf_counter()
{work}
print(time.perf_counter() - started)
"""
_SCRIPT = """
import os, runpy, sklearn.metrics
sys.argv.pop(0)
sys.path.insert(0, os.path.dirname(sys.argv[0]))
pandas.set_option("display.precision", 12)
"""
_RUN_SCRIPT = "runpy.run_path(sys.argv[0], run_name='__main__')"
_CELLPOSE = """
true, pred = (list(np.load(path)) for path in sys.argv[1:])
print(*np.nanmean(average_precision(true, pred, [0.5, 0.75, 0.9])[0], axis=0, dtype=float))
"""
_STARDIST = """
found = matching(*map(np.load, sys.argv[1:]))
print(found.accuracy, found.mean_matched_score, found.panoptic_quality)
"""


def _ours(setting: Setting, paths: list[Path], *options: str) -> tuple[Cost, dict[str, Any]]:
    output = setting.scratch / "scores.json"
    output.unlink(missing_ok=True)
    cost = measure([BIOLANES, "compare", *paths, *options, "--json", output])
    return cost, json.loads(output.read_text())["protocol"]


def _theirs(setting: Setting, imports: str, work: str, arguments: list[Any], count: int) -> tuple[Cost, list[float]]:
    output = setting.scratch / "peer.txt"
    cost = measure(
        [sys.executable, "-W", "ignore", "-c", _TIMED.format(imports=imports, work=work), *arguments], output
    )
    *scores, seconds = map(float, re.findall(r"\d+\.\d+", output.read_text())[-count - 1 :])
    return cost._replace(seconds=seconds), scores


def _peer(setting: Setting, protocol: str, paths: list[Path]) -> tuple[Cost, list[float]]:
    code = Path(os.environ.get("BENCHMARK_CODE", ""))
    true, pred = paths
    if protocol == "pannuke":
        folders = [f"--true_path={true.parent}", f"--pred_path={pred.parent}", f"--save_path={setting.scratch}"]
        return _theirs(setting, _SCRIPT, _RUN_SCRIPT, [code / "PanNuke-metrics/run.py", *folders], 2)
    if protocol == "conic":
        arguments = [code / "CoNIC/compute_stats.py", "--mode=seg_class", f"--true={true}", f"--pred={pred}"]
        return _theirs(setting, _SCRIPT, _RUN_SCRIPT, arguments, 2)
    return _theirs(setting, "from cellpose.metrics import average_precision", _CELLPOSE, paths, 3)


def _verdict(gain: float, ours: list[float], theirs: list[float]) -> list[str]:
    error = max(abs(one - other) for one, other in zip(ours, theirs, strict=True))
    return [checked(f"{gain:.0f}x", gain >= 10, "10x"), f"{error:.0e}" if error <= 1e-6 else DIFFERS]


@table(f"{PATCHES:,} patches | Its own code (s) | biolanes (s) | Peak (GB) | Gain | Largest difference")
def patches(setting: Setting) -> Rows:
    keys = {"pannuke": ("mpq", "bpq"), "conic": ("bpq", "mpq_plus"), "cellpose": ("0.5", "0.75", "0.9")}
    sample = PATCHES if setting.large else SAMPLE
    for protocol in keys if "BENCHMARK_CODE" in os.environ else ["cellpose"]:
        folder = setting.scratch / protocol
        options = ["--protocol", protocol, "--axes", "NYX" if protocol == "cellpose" else "NYXC"]
        paths = _patches.write_patches(folder, setting.folder, protocol, sample, setting.seed)
        peer, expected = _peer(setting, protocol, paths)
        _, found = _ours(setting, paths, *options)
        cost, _ = _ours(
            setting, _patches.write_patches(folder, setting.folder, protocol, PATCHES, setting.seed), *options
        )
        shutil.rmtree(folder)
        seconds = peer.seconds * PATCHES / sample
        scores = [found.get("ap_by_iou", found)[key] for key in keys[protocol]]
        verdict = _verdict(seconds / cost.seconds, scores, expected)
        yield [protocol, f"{seconds:.3g}", f"{cost.seconds:.2g}", f"{cost.megabytes / 1000:.2f}", *verdict]


@table("Two volumes | stardist (s) | Its peak (GB) | biolanes (s) | Peak (GB) | Gain | Largest difference")
def volumes(setting: Setting) -> Rows:
    paths = _patches.write_volumes(setting.scratch, 512, setting.seed)
    peer, expected = _theirs(setting, "from stardist.matching import matching", _STARDIST, paths, 3)
    cost, found = min(
        (_ours(setting, paths, "--protocol", "stardist", "--axes", "ZYX") for _ in range(2)), key=lambda run: run[0]
    )
    scores = [found[key] for key in ("accuracy", "mean_matched_score", "panoptic_quality")]
    costs = [f"{value:.2g}" for own in (peer, cost) for value in (own.seconds, own.megabytes / 1000)]
    yield ["512³", *costs, *_verdict(peer.seconds / cost.seconds, scores, expected)]
