"""Runs the steps of preparing on an Apache Beam runner.

Jobs and results travel as files in the work folder, and Beam carries only their numbers, so a
pipeline stays small whatever the size of the data.
"""

import os
import pickle
import tempfile
from collections.abc import Callable, Generator, Iterable
from typing import Any

import apache_beam as beam
import cloudpickle
from apache_beam.options.pipeline_options import (
    PipelineOptions,
    PrismRunnerOptions,
    StandardOptions,
)
from apache_beam.runners.direct.direct_runner import SwitchingDirectRunner
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.portability.prism_runner import PrismRunner
from apache_beam.runners.runner import PipelineState, create_runner

from kerasrec.core import file_systems, files, slashed
from kerasrec.core.errors import DataError, KerasrecError, OptionError, brief
from kerasrec.records.manifest import unwritable

_FUNCTION = "function"


class OnBeam:
    """A `Runner` that makes one Beam pipeline of each call."""

    def __init__(self, beam_options: Any, work: str) -> None:
        self._options, self._work = _checked(beam_options), work
        if not isinstance(_runner(self._options), FnApiRunner):
            # Finds out whether other machines see the folder before the source is read.
            list(self(str, ["trial"]))

    def __call__(
        self, function: Callable[[Any], Any], jobs: Iterable[Any], /
    ) -> Generator[Any, None, None]:
        with tempfile.TemporaryDirectory(dir=self._work, prefix="beam-") as folder:
            # A worker may run as another user, so the work folder's permissions must decide.
            os.chmod(folder, os.stat(self._work).st_mode)
            _save(function, folder, _FUNCTION)
            count = 0
            for job in jobs:
                _save(job, folder, f"{count}.job")
                count += 1
            if count:
                self._run(folder, count)
            for number in range(count):
                yield self._result(folder, number)

    def _run(self, folder: str, count: int) -> None:
        pipeline = beam.Pipeline(_runner(self._options), self._options)
        # Credentials go with the pipeline, and never into the folder of stores.
        jobs = beam.Map(_do_job, folder, file_systems.access())
        pipeline | beam.Create(range(count), reshuffle=True) | jobs
        try:
            result = pipeline.run()
            result.wait_until_finish()
        except Exception as error:
            raise KerasrecError(
                f"The Beam pipeline failed, and nothing was stored: {str(error).strip()[-600:]}"
            ) from error
        if result.state != PipelineState.DONE:
            raise KerasrecError(f"The Beam pipeline ended as {result.state}. Nothing was stored.")

    def _result(self, folder: str, number: int) -> Any:
        if not os.path.exists(slashed.join(folder, f"{number}.result")):
            raise OptionError(
                f"Beam's workers cannot see {self._work}. Mount it on each of them at this same "
                "path: it lies in `data_dir`, or in TMPDIR if `data_dir` is a URL."
            )
        result = _load(folder, f"{number}.result")
        if isinstance(result, KerasrecError):
            raise result
        return result


def _do_job(number: int, folder: str, access: Any) -> None:
    """Runs on a worker. The caller is told of a fault that trying again would not mend."""
    if not os.path.isdir(folder):
        return
    file_systems.adopt(access)
    try:
        with files.one_look():
            result = _load(folder, _FUNCTION)(_load(folder, f"{number}.job"))
    except KerasrecError as error:
        result = error
    _save(result, folder, f"{number}.result")


def _checked(given: Any) -> PipelineOptions:
    is_flags = isinstance(given, list | tuple) and all(isinstance(flag, str) for flag in given)
    options = PipelineOptions(list(given)) if is_flags else given
    if not isinstance(options, PipelineOptions):
        raise OptionError(
            "`beam_options` is an Apache Beam `PipelineOptions`, or a list of its flags such as "
            f'["--direct_num_workers=4"]. Received: {brief(given)}.'
        )
    if options.view_as(StandardOptions).streaming:
        raise OptionError("Preparing is a batch job. Leave `streaming` out of `beam_options`.")
    return options


def _runner(options: PipelineOptions) -> Any:
    chosen = options.view_as(StandardOptions).runner or "DirectRunner"
    try:
        runner = create_runner(chosen) if isinstance(chosen, str) else chosen
    except (ValueError, ImportError, AttributeError) as error:
        raise OptionError(f"The runner in `beam_options` cannot be used: {error}") from error
    # Both of these would download the Prism program and run it.
    if isinstance(runner, SwitchingDirectRunner):
        return FnApiRunner()
    prism = options.view_as(PrismRunnerOptions).prism_location
    if isinstance(runner, PrismRunner) and not os.path.isfile(prism or ""):
        raise OptionError(
            "PrismRunner would download a program. Set `prism_location` to a copy on this "
            "machine, or leave out `runner`."
        )
    return runner


def _save(value: Any, folder: str, name: str) -> None:
    """Renames into place, since a runner may do a job again."""
    partial = slashed.join(folder, f"{name}.{os.urandom(8).hex()}")
    try:
        with open(partial, "wb") as file:
            cloudpickle.dump(value, file)
        os.replace(partial, slashed.join(folder, name))
    except OSError as error:
        raise unwritable(folder, error) from error
    except (pickle.PicklingError, TypeError) as error:
        raise DataError(
            f"An example cannot be sent to Beam's workers ({error}). Have `generate` yield plain "
            "values: paths, bytes, arrays, strings and numbers."
        ) from error


def _load(folder: str, name: str) -> Any:
    # Only ever a file that this same preparation wrote.
    with open(slashed.join(folder, name), "rb") as file:
        return pickle.load(file)
