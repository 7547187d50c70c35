import gc
import os
import random
from pathlib import Path

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# The tests' models take far longer to compile than to run.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Spares the garbage collector the objects of the imports, which live to the end anyway."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        # Tracing a graph makes enough objects to start hundreds of collections.
        gc.set_threshold(20_000)
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Unseeded datasets and weights take their seeds from here, so every run draws alike."""
    random.seed(0)


@pytest.fixture(scope="session", autouse=True)
def _private_data_dir(tmp_path_factory):
    """Keeps the stores that tests make out of the user's cache folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERASREC_DATA_DIR", str(tmp_path_factory.mktemp("stores")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of real datasets; tests that ask for it skip without it."""
    folder = os.environ.get("KERASREC_TEST_DATA")
    if not folder:
        pytest.skip("KERASREC_TEST_DATA is not set")
    return Path(folder).resolve()


def pytest_make_parametrize_id(val, argname):
    """Bytes make unreadable ids, and gzip's hold the time, on which workers would disagree."""
    return argname if isinstance(val, bytes) else None
