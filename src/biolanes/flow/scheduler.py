"""Worker threads, and how they share a runtime's seats. `seats` has the order in which they take tasks.

There are as many *seats* as the run may use cores, and a thread computes only while it holds one. The caller holds
one too. A thread that has to wait, for a map's next result or for a nested graph, gives its seat to a worker, and
is given one back by the worker that produces what it waits for. So jobs chain and nest to any depth with no
deadlock, no oversubscription, and no idle core while a task is ready. A waiting thread never picks up an unrelated
task, which could keep it from its own work, and from Ctrl-C, for as long as that task lasts.

Pushes and pops are atomic, so a busy worker takes no lock. The lock guards seats and sleepers. No
wake-up is lost because each side writes before it reads: a producer queues its task and then looks for a vacant
seat, while a worker vacates its seat and then looks at the queues.

A launch borrows the vacant seats for the `crew`, and queues a task only if it wants more than those.

If the system refuses a thread, the run goes on with those that it has. A lent seat may then find no worker, so from
there on a waiting thread also runs the tasks of the job that it waits for, as it would in a serial run.
"""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable
from time import perf_counter, sleep
from typing import TYPE_CHECKING, Any

from biolanes.flow.crew import Crew
from biolanes.flow.limits import has_room_for
from biolanes.flow.places import Place, machine
from biolanes.flow.seats import Layout, Queues, Seat
from biolanes.flow.tasks import HERE, Task, TaskGroup, TaskSource, Waiter, is_on_device

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from biolanes.flow.trace import Trace

GRACE_SECONDS = 0.2
"""How long a cancelled job waits for its running steps. A step that takes longer is left behind."""
POLL_SECONDS = 0.01
"""How often a waiting thread looks for tasks of its own job, once the system has refused a thread."""


class Worker(threading.Thread):
    """A thread that runs tasks whenever it is given a seat."""

    def __init__(self, scheduler: Scheduler, seat: Seat) -> None:
        # A daemon, so that the process can end while a cancelled step is still inside a kernel.
        super().__init__(name="biolanes worker", daemon=True)
        self.scheduler = scheduler
        self.seat: Seat | None = seat
        self.job: TaskGroup | None = None
        self.alarm = Waiter()  # where it sleeps while it has no seat
        self.bound_to: Place | None = None

    def run(self) -> None:
        THREAD.worker = self
        scheduler = self.scheduler
        while self.seat is not None:
            while (task := scheduler.next_task(self.seat)) is not None:
                if self.seat.place is not self.bound_to:
                    self.move_to_seat()
                self.job = task.job
                if task.job.cancelled:
                    task.drop()
                else:
                    task.run()
                self.job = task = None
            scheduler.park(self)

    def move_to_seat(self) -> None:
        """Run on the CPUs of the seat's place, if it has one."""
        place = self.seat.place if self.seat else None
        if place is not None and place is not self.bound_to:
            self.bound_to = place
            if hasattr(os, "sched_setaffinity") and (cpus := place.cpus & os.sched_getaffinity(os.getpid())):
                os.sched_setaffinity(0, cpus)


class _Thread(threading.local):
    worker: Worker | None = None


THREAD = _Thread()
"""Holds the calling thread as a `Worker`, if it is one."""


class Scheduler:
    """The seats, queues and threads of one runtime. Threads start when first needed, and end with the last user."""

    def __init__(self, threads: int, device: Any) -> None:
        self.threads = threads
        self.device = device
        self.trace: Trace | None = None
        self.portable_tasks: TaskSource | None = None  # set if there are devices
        self.layout: Layout | None = None
        self.shows_progress = False
        self.launched_seconds = 0.0  # the work of its launches so far, on one core
        self.crew = Crew()
        self.queues = Queues()
        self._lock = threading.RLock()  # re-entrant, since the garbage collector can close a map at any point
        self._users = 0
        self._seats: list[Seat] = []
        self._vacant: list[Seat] = []
        self._lent = 0  # the seats that the crew has
        self._callers_seat: Seat | None = None
        self._resumable: deque[Waiter] = deque()
        self._workers: list[Worker] = []
        self._parked: list[Worker] = []
        self._sleepers: set[Waiter] = set()
        self._short_handed = False  # the system has refused a thread

    @property
    def serial(self) -> bool:
        """Whether the caller does all the work itself."""
        return self.threads == 1 and self.portable_tasks is None

    @property
    def has_devices(self) -> bool:
        return self.portable_tasks is not None

    @property
    def has_vacancy(self) -> bool:
        return bool(self._vacant)

    @property
    def uses_places(self) -> bool:
        return self.layout is not None and self.layout.in_use

    @property
    def width(self) -> int:
        """How many steps can be under way at once, on workers and devices together."""
        return self.threads + (self.portable_tasks.width if self.portable_tasks else 0)

    def retain(self) -> None:
        """Keep the workers alive until `release`."""
        with self._lock:
            self._users += 1

    def release(self) -> None:
        """Undo a `retain`. The last one drops the queued tasks and ends the threads."""
        with self._lock:
            self._users -= 1
            if self._users or not self._seats:
                return
            self.queues.clear()
            parked = self._parked
            self._parked = []
            crew = self.crew
            self.crew = Crew()
        crew.dismiss(0.0 if self._lent else GRACE_SECONDS)
        if self.portable_tasks is not None:
            self.portable_tasks.stop()
        for worker in parked:
            worker.alarm.wake()
        deadline = perf_counter() + GRACE_SECONDS
        for worker in self._workers.copy():
            if worker is not THREAD.worker and not ((job := worker.job) and job.cancelled):
                worker.join(max(0.0, deadline - perf_counter()))

    def seat_workers(self) -> None:
        """Make the seats. A job calls this before it queues a task, so that serial work never pays for them."""
        if not self._seats:
            self.arrange(self.threads)

    def arrange(self, threads: int) -> None:
        """Set the number of seats, and where each looks for tasks. A seat that goes is given up when its step ends."""
        with self._lock:
            self.threads = threads
            for seat in self._seats[threads:]:
                seat.retired = True
            added = [Seat(f"worker {index}") for index in range(len(self._seats), threads)]
            if not self._seats:
                self._callers_seat = added[0]
            self._seats = self._seats[:threads] + added
            self.queues.route(self._seats, self.layout)
            vacant = self._vacant
            self._vacant = []
            for seat in vacant + added:
                if seat is not self._callers_seat:
                    self._vacate(seat)

    def lay_out(self, tree: Place | None = None) -> Layout:
        """The tree of places. The machine's is read only when it is first needed."""
        if self.layout is None:
            devices = self.portable_tasks.places if self.portable_tasks else ()
            layout = Layout(tree or machine(), devices, self.queues.root)
            with self._lock:
                self.layout = self.layout or layout
        return self.layout

    def use_places(self) -> None:
        """Seat the workers in the tree. Binding them to cores can do harm on a shared machine, so it is on demand."""
        layout = self.lay_out()
        with self._lock:
            layout.in_use = True
            self.arrange(self.threads)

    def seat(self) -> Seat | None:
        """The seat of the calling thread."""
        worker = THREAD.worker
        return worker.seat if worker is not None and worker.scheduler is self else self._callers_seat

    def span(self, name: str, tag: object, track: str | None = None) -> AbstractContextManager[None]:
        """Record the calling thread's step in the trace, which the scheduler must have."""
        assert self.trace is not None
        return self.trace.span(name, tag, track or self._track())

    def _track(self) -> str:
        seat = self.seat()
        return HERE.executor.track or (seat.name if seat else "worker 0")

    def submit(self, task: Task, urgency: float = 0, first: bool = False) -> None:
        """Queue a task behind those that are as urgent, or with `first` and some urgency, before them."""
        self.queues.push(task, urgency, first)
        self.wake_worker()

    def send(self, task: Task, place: Place) -> None:
        """Queue a task at a place, whose workers take it before any other may steal it."""
        layout = self.lay_out()
        if not layout.in_use:
            self.use_places()
        layout.queue_at(place).append(task)
        self.wake_worker(place)

    def wake_worker(self, near: Place | None = None) -> None:
        """Put a worker on a vacant seat, if there is one, for a task that has just been queued."""
        if self._vacant:
            with self._lock:
                if self._vacant:
                    index = -1 if near is None or self.layout is None else self.layout.nearest(self._vacant, near)
                    self._employ(self._vacant.pop(index))

    def lend_seats(self, most: int) -> list[Seat]:
        """Vacant seats for the crew. It is not bound to cores, so it gets none while places are in use."""
        self.seat_workers()
        if self.uses_places:
            return []
        with self._lock:
            count = min(most, len(self._vacant))
            if self._lent + count > self.crew.size:
                self.crew.grow_to(self._lent + count, len(self._workers))
                count = min(count, self.crew.size - self._lent)
            if count <= 0:
                return []
            seats = self._vacant[-count:]
            del self._vacant[-count:]
            self._lent += count
        return seats

    def take_back(self, seats: list[Seat]) -> None:
        """Undo `lend_seats`. The seats are vacant again at once, and passed on only while someone is waiting."""
        with self._lock:
            self._lent -= len(seats)
            self._vacant += [seat for seat in seats if not seat.retired]
            for _ in seats:
                if not (self._vacant and (self._resumable or self._has_tasks())):
                    break
                self._vacate(self._vacant.pop())

    def next_task(self, seat: Seat) -> Task | None:
        """The task that the holder of `seat` should run, or None if it should give the seat up."""
        if seat.retired or (self._resumable and self._someone_is_due()):
            return None
        return self.queues.take_for(seat, self.portable_tasks)

    def park(self, worker: Worker) -> None:
        """Sleep until `worker` has a seat again. It has none on return if the runtime has ended."""
        with self._lock:
            seat = worker.seat
            worker.seat = None
            assert seat is not None
            if not self._users:
                self._workers.remove(worker)
                self._vacate(seat)
                return
            self._parked.append(worker)
            self._vacate(seat)
        worker.alarm.gate.acquire()
        if worker.seat is None:
            self._workers.remove(worker)

    def wait(
        self, job: TaskGroup, caller: TaskGroup, done: Callable[[], object], patience: float, timeout: float
    ) -> None:
        """Unless `done()`, lend the seat and sleep until `notify(job)`, or until `job` or `caller` is cancelled.

        For `patience` seconds, workers that have other tasks needn't hand a seat back.
        """
        if self._short_handed and not (done() or job.cancelled or caller.cancelled) and self._run_task_of(job):
            return
        waiter = job.waiter = Waiter(patience and perf_counter() + patience)
        try:
            job.sleepers.add(waiter)
            caller.sleepers.add(waiter)
            if not (done() or job.cancelled or caller.cancelled):
                self._sleep(job, waiter, timeout)
        finally:
            job.waiter = None
            job.sleepers.discard(waiter)
            caller.sleepers.discard(waiter)

    def notify(self, job: TaskGroup, at_once: bool = False) -> None:
        """Let the thread that waits for `job` go on, as soon as there is a seat for it."""
        if job.waiter is None:
            return
        with self._lock:
            waiter = job.waiter
            job.waiter = None
            if waiter is None:
                return
            if waiter.seat is not _ASLEEP or not waiter.needs_seat:
                waiter.needs_seat = False
                waiter.wake()
            elif self._vacant:
                waiter.seat = self._vacant.pop()
                waiter.wake()
            else:
                waiter.due = 0.0 if at_once else waiter.due
                self._resumable.append(waiter)

    def await_cancelled(self, job: TaskGroup) -> None:
        """Give the running steps of a cancelled job a moment to end, so that they seldom outlive their caller."""
        deadline = perf_counter() + GRACE_SECONDS
        while self._is_running(job) and perf_counter() < deadline:
            sleep(0.0005)

    def _is_running(self, job: TaskGroup) -> bool:
        if job.crew_seats or any(worker.job is job and worker is not THREAD.worker for worker in self._workers.copy()):
            return True
        return self.portable_tasks is not None and self.portable_tasks.is_running(job)

    def _run_task_of(self, job: TaskGroup) -> bool:
        """Run one of the job's queued tasks in the calling thread. Returns whether there was one."""
        if is_on_device():
            return False
        task = self.queues.take_of(job)
        if task is None and self.portable_tasks is not None:
            task = self.portable_tasks.take_for_cpu()
        if self.queues.have_tasks():
            # A worker may have parked while the tasks that were passed over were out of their queues.
            self.wake_worker()
        if task is None:
            return False
        if task.job.cancelled:
            task.drop()
        else:
            task.run()
        return True

    def _sleep(self, job: TaskGroup, waiter: Waiter, timeout: float) -> None:
        worker = THREAD.worker if THREAD.worker is not None and THREAD.worker.scheduler is self else None
        spans = self.trace.pause() if self.trace else None
        try:
            with self._lock:
                # A device's stream, or a second thread of the user's, has no seat to lend.
                # A thread that has already been notified keeps its own.
                waiter.needs_seat &= not is_on_device() and self.seat() is not None
                if waiter.needs_seat:
                    waiter.seat = _ASLEEP
                    self._vacate(self._swap_seat(worker, None))
                self._sleepers.add(waiter)
                if self._short_handed:
                    timeout = POLL_SECONDS
            waiter.gate.acquire(timeout=timeout)
        finally:
            with self._lock:
                job.waiter = None
                self._sleepers.discard(waiter)
                if waiter.seat is _ASLEEP:  # interrupted, and that must not wait for a step to end
                    if waiter in self._resumable:
                        self._resumable.remove(waiter)
                    waiter.seat = self._vacant.pop() if self._vacant else Seat("unwinding", retired=True)
                if waiter.seat is not None:
                    self._swap_seat(worker, waiter.seat)
            if worker is not None:
                worker.move_to_seat()
            if self.trace and spans:
                self.trace.resume(spans, self._track())

    def _swap_seat(self, worker: Worker | None, seat: Seat | None) -> Seat:
        if worker is None:
            held = self._callers_seat
            self._callers_seat = seat
        else:
            held = worker.seat
            worker.seat = seat
        return held or _ASLEEP

    def _someone_is_due(self) -> bool:
        now = perf_counter()
        return any(waiter.due <= now for waiter in self._resumable.copy())

    def _vacate(self, seat: Seat) -> None:
        """Pass a seat on: to a thread whose wait is over, or else to a worker if there are tasks."""
        if seat.retired:
            while seat.queue:
                try:
                    self.submit(seat.queue.popleft())
                except IndexError:
                    break
            if self._vacant:
                self._vacate(self._vacant.pop())
        elif self._resumable:
            waiter = self._resumable.popleft()
            waiter.seat = seat
            waiter.wake()
        else:
            self._vacant.append(seat)
            if self._has_tasks():
                self._employ(self._vacant.pop())

    def _has_tasks(self) -> bool:
        if not self._users:
            return False
        return self.queues.have_tasks() or (self.portable_tasks is not None and self.portable_tasks.suits_cpu())

    def _employ(self, seat: Seat) -> None:
        """Give a seat to a parked worker, or to a new one."""
        if self._parked:
            worker = self._parked.pop()
            worker.seat = seat
            worker.alarm.wake()
        elif self._short_handed or not self._start_worker(seat):
            self._vacant.append(seat)
            if not self._short_handed:
                self._short_handed = True
                self.threads = min(self.threads, len(self._workers) + 1)
                for waiter in self._sleepers:
                    waiter.wake()

    def _start_worker(self, seat: Seat) -> bool:
        """Returns whether the system allowed another thread."""
        if not has_room_for(len(self._workers) + 1):
            return False
        worker = Worker(self, seat)
        self._workers.append(worker)
        try:
            worker.start()
        except RuntimeError:
            self._workers.remove(worker)
            return False
        return True


_ASLEEP = Seat("", retired=True)
"""Stands in a waiter's `seat` from when it has lent its own until it is given another."""
