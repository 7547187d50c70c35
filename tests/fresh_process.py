"""Runs parts of a test module in other processes, for what a process can set only once.

Importing TensorFlow takes longer than most of these parts. So each is forked from a server that has
imported TensorFlow and Keras and done nothing else, and it ends as a script does.
"""

import atexit
import functools
import gc
import importlib
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

_ROOT = Path(__file__).parent.parent
_MOST_SECONDS = 600


def result_of(function, *arguments, **options):
    return result_and_output_of(function, *arguments, **options)[0]


def result_and_output_of(function, *arguments, backend="tensorflow", cpus=1, prefix=()):
    """Calls `function` in a new process with this many CPU devices, which must exit cleanly.

    Gives what it returns, through JSON, and all that the process prints or logs up to its end.
    """
    module = ".".join(Path(function.__code__.co_filename).relative_to(_ROOT).with_suffix("").parts)
    server = _server(backend, tuple(prefix))
    with tempfile.TemporaryDirectory() as folder:
        job = [folder, _environment(backend), cpus, module, function.__name__, *map(str, arguments)]
        print(json.dumps(job), file=server.stdin, flush=True)
        status = server.stdout.readline()
        assert status, "The server ended. Its error is in the output of its first test."
        output = Path(folder, "output").read_text(errors="replace")
        assert int(status) == 0, f"{_ending(int(status))}\n{output[-6000:]}"
        return json.loads(Path(folder, "result.json").read_text()), output


def _ending(status):
    if status == -signal.SIGALRM:
        return f"It was stopped after {_MOST_SECONDS} seconds."
    return f"It ended with the status {status}."


def _environment(backend):
    settings = {"KERAS_BACKEND": backend, "JAX_PLATFORMS": "cpu", "TF_CPP_MIN_LOG_LEVEL": "1"}
    return os.environ | settings


@functools.cache
def _server(backend, prefix):
    server = subprocess.Popen(
        [*prefix, sys.executable, "-m", "tests.fresh_process"],
        cwd=_ROOT,
        env=_environment(backend),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    atexit.register(server.communicate)
    atexit.register(server.kill)
    return server


def forked(function, *arguments, **keywords):
    """A started child. It is spared the imports, so the parent must not have run any op."""
    process = multiprocessing.get_context("fork").Process(
        target=function, args=arguments, kwargs=keywords
    )
    process.start()
    return process


def complaint(function, *arguments, **keywords):
    """The error that a call raises, else its data warnings, as text."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            function(*arguments, **keywords)
        except Exception as error:
            return f"{type(error).__name__}: {error}"
    return "".join(
        f"DataWarning: {w.message}" for w in caught if w.category.__name__ == "DataWarning"
    )


def _next_job():
    """Returns only in a child. The server itself answers each job with its child's exit status."""
    gc.disable()
    importlib.import_module("tensorflow")
    importlib.import_module("keras")
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    for line in sys.stdin:
        if not (child := os.fork()):
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    sys.exit()


def _run(folder, environment, cpus, module, name, *arguments):
    import jax
    import tensorflow as tf

    signal.alarm(_MOST_SECONDS)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(Path(folder, "output"), os.O_WRONLY | os.O_CREAT), 1)
    os.dup2(1, 2)
    os.environ.update(environment)
    jax.config.update("jax_num_cpu_devices", cpus)
    # Forked runs would each compile the same functions.
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if cpus > 1:
        devices = [tf.config.LogicalDeviceConfiguration()] * cpus
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], devices
        )
    result = getattr(importlib.import_module(module), name)(*arguments)
    Path(folder, "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    _run(*_next_job())
