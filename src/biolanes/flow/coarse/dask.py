"""A dask.distributed cluster. Dask moves and reschedules the steps; each runs on its worker's own threads."""

import asyncio
import logging
import os
import re
import signal
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import resource_tracker
from typing import Any, NamedTuple

import distributed
from distributed.comm import get_address_host

from biolanes import __version__
from biolanes.errors import InputError
from biolanes.flow.coarse.files import files_in
from biolanes.flow.coarse.shares import Allotment, Share, own_allotment, shares_of
from biolanes.flow.coarse.tls import Security
from biolanes.flow.limits import default_threads
from biolanes.flow.scopes import open_scope, within
from biolanes.lanes import ledger, notices

_CONNECT_SECONDS = 5
_MOST_LOCAL_WORKERS = 256
_REFRESH_SECONDS = 0.5
_SHUTDOWN_SECONDS = 0.3

_one_step_at_a_time = threading.Lock()  # on each worker, since Python's warnings belong to the whole process


@contextmanager
def _keeping_environment() -> Iterator[None]:
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def _ctrl_c_blocked() -> Iterator[None]:
    """Block SIGINT in the threads and workers that are started meanwhile, since a terminal sends it to them too."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # starting it later would unblock the signal
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class _WithoutHttp:
    """Dask's servers show their tasks and logs to every user of the machine, and no option closes that port."""

    def start_http_server(self, *_: Any, **__: Any) -> None:
        pass


class _LocalScheduler(_WithoutHttp, distributed.Scheduler):
    pass


class _LocalWorker(_WithoutHttp, distributed.Worker):
    pass


def _local_cluster() -> distributed.SpecCluster:
    """A scheduler on the loopback address, with no workers yet."""
    security = Security.temporary()  # other users of this machine can reach the scheduler, which runs code
    network = {"host": "127.0.0.1", "protocol": "tls://", "security": security}
    worker = {"worker_class": _LocalWorker, "nthreads": 1, "memory_limit": 0, "silence_logs": logging.CRITICAL}
    return distributed.SpecCluster(
        scheduler={"cls": _LocalScheduler, "options": network | {"port": 0, "dashboard": False}},
        worker={"cls": distributed.Nanny, "options": network | worker},
        security=security,
        silence_logs=logging.CRITICAL,
    )


async def _started(workers: distributed.SpecCluster) -> None:
    await asyncio.shield(workers)  # an interruption cancels this, and a half-started cluster can't be closed


async def _shut_down(workers: distributed.SpecCluster) -> None:
    """Close the workers promptly. Dask would give a busy one four seconds, for a result that nobody wants."""
    with suppress(Exception):
        await workers  # closing one that is still starting would hang
    nannies = list(workers.workers.values())
    await asyncio.gather(*(nanny.close(_SHUTDOWN_SECONDS) for nanny in nannies), return_exceptions=True)
    # If a killed worker is slow to go, older releases of Dask leave it "closing", and then wait for it without end.
    for nanny in nannies:
        nanny.status = distributed.Status.closed


async def _allotments(client: distributed.Client, workers: list[str]) -> dict[str, Allotment]:
    try:
        return await asyncio.wait_for(client.run(own_allotment, workers=workers, on_error="ignore"), _CONNECT_SECONDS)
    except OSError:  # which a timeout is too
        return {}


class _FromDevice(NamedTuple):
    """The result of a step that was offered a device, and what the device did."""

    value: Any
    traffic: ledger.Traffic


class _Call:
    """A step as it is sent to a worker. It is a class because Dask takes tuples apart in search of its own tasks."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        threads: int | None,
        device: Any,
        shares: dict[str, Share],
    ) -> None:
        """`shares` has those of the workers whose host has several."""
        self.shares = shares
        self.quiet = notices.announce is notices.ignore
        self.function = function
        self.threads = threads
        self.device = device
        self.version = __version__
        self.future_places = [place for place, value in enumerate(arguments) if isinstance(value, distributed.Future)]
        self.arguments = [None if place in self.future_places else value for place, value in enumerate(arguments)]

    def __call__(self, *results: Any) -> Any:
        worker = distributed.get_worker()
        arguments = list(self.arguments)
        if self.version != __version__:
            raise InputError(f"worker {worker.address} has biolanes {__version__}, but the client has {self.version}")
        for file in files_in(arguments):
            file.check(worker.address)
        for place, result in zip(self.future_places, results, strict=True):
            arguments[place] = result.value if isinstance(result, _FromDevice) else result
        share = self.shares.get(worker.address, Share())
        announce = notices.ignore if self.quiet else notices.announce  # local workers share the terminal
        with _one_step_at_a_time, notices.sent_to(announce), ledger.traffic() as traffic:
            scope = open_scope(self.threads or share.threads(), share.device(self.device), None)
            scope.scheduler.retain()
            try:
                value = within(scope, self.function, *arguments)
                return _FromDevice(value, traffic) if scope.scheduler.has_devices else value
            except BaseException:
                scope.cancel_jobs()
                raise
            finally:
                scope.scheduler.release()


class Cluster:
    """`address` is a scheduler's, the path of its scheduler file, "local:N", or a Dask client, which is left open."""

    def __init__(self, address: Any, threads: int | None, device: Any) -> None:
        self._threads = threads
        self._device = device
        self._step_finished = threading.Event()
        self._allotments: dict[str, Allotment] = {}
        self._shares: dict[str, Share] = {}
        self._workers: dict[str, int] = {}
        self._refreshed_at = -_REFRESH_SECONDS
        with ExitStack() as opened:
            if isinstance(address, str | os.PathLike):
                address = self._connect(os.fspath(address), opened)
            elif not isinstance(address, distributed.Client):
                raise InputError(f"cluster must be an address or a Dask client, not {type(address).__name__}")
            self.client = address
            self.close = opened.pop_all().close

    def _connect(self, address: str, opened: ExitStack) -> distributed.Client:
        where: dict[str, Any] = {"scheduler_file": address} if os.path.isfile(address) else {"address": address}
        if address.startswith("local"):
            where = self._start_local(address, opened) or where
        try:
            return opened.enter_context(distributed.Client(**where, timeout=_CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError, RuntimeError, KeyError) as error:
            cause = str(error.__cause__ or error).rpartition("] ")[2] or "it timed out"
            raise InputError(f"no Dask scheduler answers at {address}: {cause}") from error

    def _start_local(self, address: str, opened: ExitStack) -> dict[str, Any] | None:
        if not (local := re.fullmatch(r"local(:.*)?", address)):
            return None
        count = (local[1] or "")[1:]
        if not (count.isdecimal() and 1 <= int(count) <= _MOST_LOCAL_WORKERS):
            raise InputError(f"{address} must be local:N, with N from 1 to {_MOST_LOCAL_WORKERS}")
        self._threads = self._threads or max(1, default_threads() // int(count))
        opened.enter_context(_keeping_environment())  # Dask sets its workers' variables in this process too
        with _ctrl_c_blocked():
            workers = opened.enter_context(_local_cluster())
        opened.callback(workers.sync, _shut_down, workers)
        workers.scale(int(count))
        workers.sync(_started, workers)
        return {"address": workers}

    def workers(self) -> dict[str, int]:
        """Each worker's address, and its number of Dask threads. It may be half a second out of date."""
        if time.monotonic() > self._refreshed_at + _REFRESH_SECONDS:
            if self.client.status != "running":
                raise InputError("the connection to the Dask scheduler was lost")
            self._refreshed_at = time.monotonic()
            self._workers = dict(sorted(self.client.nthreads().items()))
            self._shares = self._share_out()
            if not self._workers:
                notices.once("the cluster has no workers; waiting for one")
        return self._workers

    def _share_out(self) -> dict[str, Share]:
        """Ask the new workers of each host that has several what they were given, and work out their shares."""
        hosts = defaultdict(list)
        for address in self._workers:
            hosts[get_address_host(address)].append(address)
        shares: dict[str, Share] = {}
        crowds = [addresses for addresses in hosts.values() if len(addresses) > 1]
        if new := [address for crowd in crowds for address in crowd if address not in self._allotments]:
            # Those that don't answer count as one job.
            self._allotments |= dict.fromkeys(new, Allotment()) | self.client.sync(_allotments, self.client, new)
        for crowd in crowds:
            shares |= shares_of({address: self._allotments[address] for address in crowd})
        return shares

    def slots(self) -> int:
        """The number of steps that can run at once, which counts as one while there are no workers."""
        return max(1, len(self.workers()))

    def submit(
        self, function: Callable[..., Any], *arguments: Any, near: str | None = None, first: bool = False
    ) -> Any:
        """A future of `function(*arguments)`. An argument may be a future, whose value goes from worker to worker.

        `near` is a worker to prefer. With `first`, it goes before the other steps that are ready there.
        """
        key = f"{getattr(function, '__name__', 'step').strip('_')}-{os.urandom(12).hex()}"
        hints = {"priority": int(first)} | ({"workers": [near], "allow_other_workers": True} if near else {})
        call = _Call(function, arguments, self._threads, self._device, self._shares)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # input that only the client has must be sent
            future = self.client.submit(call, *(arguments[place] for place in call.future_places), key=key, **hints)
        future.add_done_callback(lambda _: self._step_finished.set())
        return future

    def finished(self, futures: Collection[Any], patience: float) -> list[Any]:
        """Those that are done, after waiting up to `patience` seconds for one."""
        self._step_finished.clear()
        if not any(future.done() for future in futures):
            self._step_finished.wait(patience)
        return [future for future in futures if future.done()]

    def result(self, future: Any) -> Any:
        try:
            result = future.result()
        except distributed.KilledWorker as error:
            raise InputError(
                f"{error.allowed_failures + 1} workers in turn ended while they held one step. They may have been "
                "pre-empted, or be short of memory; Dask's distributed.scheduler.allowed-failures allows more tries"
            ) from error
        except distributed.CancelledError as error:
            raise InputError(f"the Dask scheduler dropped a step: {str(error).splitlines()[0]}") from error
        if not isinstance(result, _FromDevice):
            return result
        ledger.note_all(result.traffic)
        return result.value

    def cancel(self, futures: Collection[Any]) -> None:
        for future in futures:
            future.release()
