"""Records when each step ran, and where, in the Trace Event format that Perfetto opens."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from time import perf_counter

from biolanes.errors import InputError
from biolanes.files import kinds
from biolanes.files.writing import open_output


@dataclass(slots=True)
class Span:
    """A step that is running, from when it last got a track."""

    name: str
    tag: object
    track: str
    start: float


class _OpenSpans(threading.local):
    def __init__(self) -> None:
        self.spans: list[Span] = []


class Trace:
    """A trace file, written as the run goes. It has one track for each worker's seat and each device's stream."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._closer = ExitStack()
        self._file = self._closer.enter_context(open_output(path, kinds.TRACE))  # a bad path fails before the work
        self._file.write(b'{"traceEvents":[\n{"ph":"M","pid":1,"name":"process_name","args":{"name":"biolanes"}}')
        self._origin = perf_counter()
        self._tracks: dict[str, int] = {}
        self._open = _OpenSpans()
        self._lock = threading.RLock()
        self._saved = False
        self._error: Exception | None = None

    @contextmanager
    def span(self, name: str, tag: object, track: str) -> Iterator[None]:
        spans = self._open.spans
        spans.append(Span(name, tag, track, perf_counter()))
        try:
            yield
        finally:
            self._record(spans.pop(), perf_counter())

    def pause(self) -> list[Span]:
        """End the calling thread's spans for now: it is about to lend its seat, and with it the track."""
        now = perf_counter()
        for span in self._open.spans:
            self._record(span, now)
        return self._open.spans

    def resume(self, spans: list[Span], track: str) -> None:
        for span in spans:
            span.track = track
            span.start = perf_counter()

    def save(self) -> None:
        """Complete the file. Steps that end later are left out."""
        with self._lock, self._closer:
            self._saved = True
            if self._error is not None:
                raise self._error
            self._file.write(b"\n]}\n")

    def _record(self, span: Span, end: float) -> None:
        start = round((span.start - self._origin) * 1e6, 3)
        duration = round((end - span.start) * 1e6, 3)
        with self._lock:
            if span.track not in self._tracks:
                self._tracks[span.track] = len(self._tracks) + 1
                self._write(span.track, ph="M", name="thread_name", args={"name": span.track})
            self._write(span.track, ph="X", name=span.name, ts=start, dur=duration, args={"tag": repr(span.tag)})

    def _write(self, track: str, **event: object) -> None:
        if not self._saved and self._error is None:
            try:
                self._file.write(b",\n" + json.dumps({"pid": 1, "tid": self._tracks[track], **event}).encode())
            except (InputError, OSError) as error:  # a full disk is reported at the end; it is no fault of this step
                self._error = error
