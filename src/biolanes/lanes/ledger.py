"""What this process gives its GPUs: launches and copies, and the reasons why other work stays on the CPU."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Traffic:
    """The record of one `traffic` block."""

    def __init__(self) -> None:
        self.launches: list[tuple[str, int]] = []  # each kernel's name, and its warps
        self.bytes_up = 0
        self.bytes_down = 0
        self.reasons: list[str] = []  # each stands once
        self.fallbacks: list[str] = []  # those among them for which the GPU gave up work that suits it

    def __repr__(self) -> str:
        return f"<Traffic: {len(self.launches):,} launches, {self.bytes_up:,} bytes up and {self.bytes_down:,} down>"


_open: list[Traffic] = []
_lock = threading.Lock()


@contextmanager
def traffic() -> Iterator[Traffic]:
    """Records what all threads do during the block."""
    record = Traffic()
    _open.append(record)
    try:
        yield record
    finally:
        _open.remove(record)


def note_launch(kernel: str, warps: int) -> None:
    for record in _open.copy():
        record.launches.append((kernel, warps))


def note_copy(*, up: int = 0, down: int = 0) -> None:
    with _lock:
        for record in _open.copy():
            record.bytes_up += up
            record.bytes_down += down


def note_reason(reason: str, *, is_fallback: bool = False) -> None:
    with _lock:
        for record in _open.copy():
            if reason not in record.reasons:
                record.reasons.append(reason)
                record.fallbacks += [reason] * is_fallback


def note_all(other: Traffic) -> None:
    """Adds the record of another process."""
    for launch in other.launches:
        note_launch(*launch)
    note_copy(up=other.bytes_up, down=other.bytes_down)
    for reason in other.reasons:
        note_reason(reason, is_fallback=reason in other.fallbacks)
