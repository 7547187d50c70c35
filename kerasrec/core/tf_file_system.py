"""`tf.io.gfile` as an fsspec file system, for `ram://` and whatever else only TensorFlow reads."""

import contextlib
import errno
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from kerasrec.core import slashed


@contextlib.contextmanager
def gfile() -> Iterator[Any]:
    """Gives `tf.io.gfile`, with its errors turned into Python's."""
    import tensorflow as tf

    try:
        yield tf.io.gfile
    except tf.errors.NotFoundError as error:
        raise FileNotFoundError(error.message) from error
    except (tf.errors.PermissionDeniedError, tf.errors.UnauthenticatedError) as error:
        raise PermissionError(error.message) from error
    except (tf.errors.FailedPreconditionError, tf.errors.InvalidArgumentError) as error:
        raise OSError(errno.EINVAL, error.message) from error
    except tf.errors.OpError as error:
        raise OSError(error.message) from error


def tensorflow_reads(scheme: str) -> bool:
    with gfile() as remote:
        return scheme in remote.get_registered_schemes()


class TensorFlowFileSystem:
    """Has the methods that `remote_files` calls. Its paths are whole URLs."""

    def invalidate_cache(self) -> None:
        """It keeps no listings."""

    def info(self, path: str) -> dict[str, Any]:
        with gfile() as remote:
            if remote.isdir(path):
                return {"name": path, "type": "directory", "size": 0}
            found = remote.stat(path)
        return {"name": path, "type": "file", "size": found.length, "mtime_ns": found.mtime_nsec}

    def ls(self, path: str, **_: Any) -> list[dict[str, Any]]:
        with gfile() as remote:
            names = {slashed.join(path, name.rstrip("/")) for name in remote.listdir(path)}
        return self._infos(names)

    def find(self, path: str, **_: Any) -> dict[str, dict[str, Any]]:
        with gfile() as remote:
            names = [slashed.join(top, name) for top, _, own in remote.walk(path) for name in own]
        return {each["name"]: each for each in self._infos(names)}

    def _infos(self, paths: Iterable[str]) -> list[dict[str, Any]]:
        """TensorFlow's listings hold only names."""

        def unless_gone(path: str) -> dict[str, Any] | None:
            with contextlib.suppress(FileNotFoundError):
                return self.info(path)
            return None

        with ThreadPoolExecutor(16) as pool:
            return [*filter(None, pool.map(unless_gone, paths))]

    def glob(self, path: str) -> list[str]:
        with gfile() as remote:
            return list(remote.glob(path))

    def cat_file(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        with gfile() as remote, remote.GFile(path, "rb") as file:
            file.seek(start or 0)
            return bytes(file.read(-1 if end is None else end - (start or 0)))

    def put_file(self, lpath: str, rpath: str) -> None:
        with gfile() as remote:
            remote.copy(lpath, rpath, overwrite=True)

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        with gfile() as remote:
            remote.makedirs(path)

    def mv(self, path1: str, path2: str) -> None:
        with gfile() as remote:
            remote.rename(path1, path2, overwrite=True)

    def rm_file(self, path: str) -> None:
        with gfile() as remote:
            remote.remove(path)
