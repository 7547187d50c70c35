"""Reads the back ends' errors: what tf.data has wrapped, and whether memory ran out."""

import contextlib
import re
import sys
from collections.abc import Iterator

from kerasrec.core.errors import KerasrecError
from kerasrec.interop.tracebacks import CodeError

_OWN_ERROR = re.compile(r"^kerasrec\.[\w.]+: ", re.MULTILINE)
_GRAPH_NOTES = re.compile(r"\{\{function_node \S+\}\} |\s*\[\[\{\{node .*|\s*\[Op:.*", re.DOTALL)

# A message may quote the program's own lines, which prove nothing.
_QUOTED_CODE = re.compile(r'^ *File ".*\n(?:\n?    .*\n)*', re.MULTILINE)
_NO_MEMORY = re.compile(
    r"out of memory|_OUT_OF_MEMORY|MemoryError\b|OOM when allocating|std::bad_alloc"
    r"|Resource_?Exhausted"
    # PyTorch's words for the host's memory, on Windows and elsewhere.
    r"|DefaultCPUAllocator: (not enough|can't allocate) memory"
    # A copy to a device on which the tensor found no room.
    r"|Dst tensor is not initialized"
    # The statuses of cuDNN, cuBLAS, cuFFT and their kin, and the words that cuBLAS has for one.
    r"|\bCU\w+_ALLOC(ATION)?_FAILED|the resource allocation failed"
    r"|failed to allocate (the )?(scratch|memory|request|work area)",
    re.IGNORECASE,
)
# TensorFlow calls these exhausted resources too.
_NO_OTHER_RESOURCE = re.compile("No space left on device|Too many open files|Disk quota exceeded")
# The allocation that failed is then only in the log. A faulty installation says the same.
_LIBRARY_FAILED = re.compile(
    r"Failed to get convolution algorithm|No algorithm worked|Blas x?GEMM\w* launch failed"
    r"|without BLAS support|DNN library initialization failed"
    r"|Unable to find a valid cuDNN algorithm|unable to find an engine to execute"
    r"|CU(DNN|BLAS)_STATUS_NOT_INITIALIZED",
    re.IGNORECASE,
)


def is_out_of_memory(
    error: BaseException, *, outer: BaseException | None = None, smaller_worked: bool = False
) -> bool:
    """Whether any back end says, in this error or one that led to it, that memory ran out.

    Args:
        error: What was raised.
        outer: An error that the caller was already handling, and that is no cause of this one.
        smaller_worked: Whether the model has run on smaller batches, which clears the installation.
    """
    seen = {id(None), id(outer)}
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        text = _QUOTED_CODE.sub("", f"{type(link).__name__}:\n{link}\n")
        if _NO_MEMORY.search(text) and not _NO_OTHER_RESOURCE.search(text):
            return True
        if smaller_worked and _LIBRARY_FAILED.search(text):
            return True
        # Keras raises every error again `from None`, so a suppressed context counts.
        link = link.__cause__ or link.__context__
    return False


@contextlib.contextmanager
def unwrapping() -> Iterator[None]:
    """Turns an `OpError` into a `KerasrecError` with only the message that was raised."""
    try:
        yield
    except Exception as error:
        tf = sys.modules.get("tensorflow")
        if tf is None or not isinstance(error, tf.errors.OpError):
            raise
        # The message holds a whole traceback, whose last error is the one that was raised.
        *before, last = _OWN_ERROR.split(error.message)
        kind = KerasrecError if before and "StepError: " not in error.message else CodeError
        raise kind(_GRAPH_NOTES.sub("", last).strip()) from error
