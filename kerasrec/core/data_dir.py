"""Where stores, and all that lies beside them, are kept."""

import os

import platformdirs

from kerasrec.core import paths
from kerasrec.core.file_systems import without_login


def stores_root(data_dir: paths.OnePath | None = None) -> str:
    chosen = data_dir or os.environ.get("KERASREC_DATA_DIR")
    return without_login(paths.absolute(chosen or platformdirs.user_cache_dir("kerasrec")))
