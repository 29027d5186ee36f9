"""`biolanes.markov` on one thread, as ratios to the faster of hmmlearn's two implementations, by the model's size."""

from cases.markov import FEATURES, Job, Shape
from harness import Rows, Setting, compete, table
from threadpoolctl import threadpool_limits

# States, sequences and their mean length.
MANY = [(2, 500, 2000), (8, 1000, 100), (40, 100, 100), (200, 32, 20)]
ONE = [(2, 1, 1_000_000), (8, 1, 100_000), (40, 1, 10_000), (200, 1, 500)]


@table(" | ".join(["States | Sequences | Mean length", *(f"`{feature}`" for feature in FEATURES)]))
def speed(setting: Setting) -> Rows:
    with threadpool_limits(1):
        for sizes in MANY + ONE:
            job = Job(Shape(*sizes), setting.seed)
            trials = (job.trial(feature, threads=1, device=setting.device) for feature in FEATURES)
            yield [*(f"{size:,}" for size in sizes), *(compete(trial, 0.2).verdict() for trial in trials)]
