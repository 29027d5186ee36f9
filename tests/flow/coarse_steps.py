"""Steps for workers in other processes to import, and a client to kill."""

import os
import sys
import time
import warnings
from typing import NamedTuple

import numpy as np

from biolanes import InputError, InputWarning, flow


class Square(NamedTuple):
    number: int
    values: np.ndarray


def square(number, log, seconds=0.0):
    """Notes each start, and the process that made it."""
    with open(log, "a") as file:
        file.write(f"{number} {os.getpid()}\n")
    time.sleep(seconds)
    return Square(number, np.arange(100) * number**2)


def starts(log):
    return [tuple(map(int, line.split())) for line in log.read_text().splitlines()] if log.exists() else []


def check(squares, count):
    assert [(each.number, each.values[-1]) for each in squares] == [(n, 99 * n**2) for n in range(count)]


def read(file):
    with open(file) as stream:
        text = stream.read()
    if text.startswith("odd"):
        warnings.warn(f"{text} is odd", InputWarning, stacklevel=1)
    if text.startswith("bad"):
        raise InputError(f"{text} is bad")
    return text


def threads():
    with flow.Runtime() as runtime:
        return runtime.threads


def run(log, folder, cluster):
    with flow.Runtime(resume=folder, cluster=cluster or None):
        check(flow.distribute(square, ((n, log, 0.04) for n in range(30))), 30)


if __name__ == "__main__":
    from tests.flow import coarse_steps

    coarse_steps.run(*sys.argv[1:])


def unchanged(value):
    return value
