import pytest

from kerasrec import KerasrecError
from kerasrec.interop.shutdown import exit_safe


def test_stop_iteration_cannot_end_an_epoch():
    with pytest.raises(KerasrecError, match="StopIteration"):
        exit_safe(lambda: next(iter(())))()
