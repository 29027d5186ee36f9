"""`biolanes.markov` on one thread, as ratios to the faster of hmmlearn's two implementations, by the model's size.

    python benchmarks/markov.py [--device DEVICE] [FUNCTION ...]

The exit status is 1 if an answer differs.
"""

import argparse
import sys
from collections.abc import Iterator

from cases.markov import FEATURES, Job, Shape
from harness import race, table
from threadpoolctl import threadpool_limits

# States, sequences and their mean length.
MANY = [(2, 500, 2000), (8, 1000, 100), (40, 100, 100), (200, 32, 20)]
ONE = [(2, 1, 1_000_000), (8, 1, 100_000), (40, 1, 10_000), (200, 1, 500)]


def row(shape: Shape, features: list[str], device: str) -> Iterator[str]:
    job = Job(shape, seed=0)
    yield from (f"{number:,}" for number in shape[:3])
    for feature in features:
        trial = job.trial(feature, threads=1, device=device)
        trial.ours()
        (ours, answer), *peers = race([trial.ours, *trial.peers.values()], seconds=0.2)
        if not all(trial.agree(answer, theirs) for _, theirs in peers):
            sys.exit(f"{feature} differs from hmmlearn on {shape}")
        yield f"{min(seconds for seconds, _ in peers) / ours:.1f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("features", nargs="*", metavar="FUNCTION", default=FEATURES, help=", ".join(FEATURES))
    parser.add_argument("--device", default="auto", help="passed to biolanes")
    options = parser.parse_args()
    heading = " | ".join(["States | Sequences | Mean length", *(f"`{feature}`" for feature in options.features)])
    with threadpool_limits(1):
        table("Ratios to hmmlearn", heading, (row(Shape(*s), options.features, options.device) for s in MANY + ONE))


if __name__ == "__main__":
    main()
