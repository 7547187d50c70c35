"""Lets a test meet a refused permission even when it is run as root."""

import os
import subprocess

import pytest

_PREFIX = ("setpriv", "--bounding-set", "-dac_override,-dac_read_search")


def bound_by_permissions():
    """The words to put before a command. Skips the test if root cannot give up its rights."""
    if os.geteuid():
        return []
    try:
        subprocess.run([*_PREFIX, "true"], capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"root cannot be made to obey permissions: {error}")
    return list(_PREFIX)
