"""Where the heavy steps of preparing run."""

import collections
import importlib.util
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

from kerasrec.core.errors import OptionError
from kerasrec.core.machine import usable_cores

Job = TypeVar("Job")
Result = TypeVar("Result")


class Runner(Protocol):
    def __call__(
        self, function: Callable[[Job], Result], jobs: Iterable[Job], /
    ) -> Generator[Result, None, None]:
        """Yields `function(job)` for each job, in order."""


def runner_for(beam_options: Any, work: str) -> Runner:
    if beam_options is None:
        return on_threads
    if not importlib.util.find_spec("apache_beam"):
        raise OptionError('`beam_options` needs Apache Beam: pip install "kerasrec[beam]".')
    from kerasrec.preparing.beam import OnBeam

    return OnBeam(beam_options, work)


def on_threads(
    function: Callable[[Job], Result], jobs: Iterable[Job]
) -> Generator[Result, None, None]:
    """Uses every core, as decoders and Arrow release the GIL. Few jobs are held at a time."""
    cores = usable_cores()
    pending: collections.deque[Future[Result]] = collections.deque()
    pool = ThreadPoolExecutor(cores, "kerasrec-prepare")
    try:
        for job in jobs:
            pending.append(pool.submit(function, job))
            while len(pending) > 2 * cores or (pending and pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
