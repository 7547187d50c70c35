"""Opens an `.npz` file, and tells from the names of its arrays what each is for."""

import re
import zipfile
import zlib
from collections.abc import Mapping

import numpy as np

from kerasrec.core import files, machine
from kerasrec.core.errors import DataError
from kerasrec.core.splits import split_of, usual_split
from kerasrec.datasets.record_values import text_of

_SPLIT_WORDS = re.compile(r"train(ing)?|test(ing)?|val(id(ation|ate)?)?|dev|[^a-z0-9]")
INPUT_KEY = re.compile(r"x|images?|imgs?|data|inputs?|features|texts?|tokens|arr0")
LABEL_KEY = re.compile(r"y|labels?|targets?|arr1")
NAMES_KEY = re.compile(r"(class|label|target)names|classes")
_SPLIT_KEY = re.compile(r"splits?|subsets?|sets?|partitions?|folds?|usage")
# With a split's word, as in "train_idx" or "is_test".
_ROWS_KEY = re.compile(r"idxs?|index|ind(ice|exe)?s?|ids?|mask|is|")


def load_arrays(path: str) -> dict[str, np.ndarray]:
    try:
        with files.open_binary(path) as file, zipfile.ZipFile(file) as archive:
            members = [each for each in archive.infolist() if each.filename.endswith(".npy")]
            if (size := sum(each.file_size for each in members)) > machine.free_memory():
                raise MemoryError(f"it unpacks to {size:,} bytes, more than the free memory")
            return {
                each.filename.removesuffix(".npy"): np.lib.format.read_array(archive.open(each))
                for each in members
            }
    except (OSError, EOFError, ValueError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error):
            raise DataError(
                f"{path} holds pickled objects, which can run code when read. If you trust it, "
                "open it with np.load(..., allow_pickle=True) and pass the arrays as `x=`, `y=`."
            ) from None
        raise DataError(
            f"{path} cannot be read as an .npz file: {error}. Save it again with `np.savez`, or "
            "pass arrays (memory-mapped, if large) as `x=` and `y=`."
        ) from error


def role_of(key: str) -> str:
    return _SPLIT_WORDS.sub("", key.lower())


def texts_in(array: np.ndarray) -> list[str]:
    return [text_of(x) if isinstance(x, bytes) else str(x) for x in array.ravel().tolist()]


def tells_a_split(key: str) -> bool:
    return bool(
        _SPLIT_KEY.fullmatch(role_of(key)) or (split_of(key) and _ROWS_KEY.fullmatch(role_of(key)))
    )


def rows_by_split(
    others: Mapping[str, np.ndarray], count: int
) -> dict[str, tuple[str, np.ndarray]]:
    """Returns the key and the rows of each split, if some arrays put every row in exactly one."""
    found: dict[str, tuple[str, np.ndarray]] = {}
    for key in filter(tells_a_split, others):
        array, split = others[key].ravel(), split_of(key)
        if array.dtype.kind in "SU" and len(array) == count:
            words = np.array([usual_split(each) or "" for each in texts_in(array)])
            found |= {n: (key, np.flatnonzero(words == n)) for n in np.unique(words).tolist() if n}
        elif split and len(array) == count and np.isin(array, (0, 1)).all():
            found[split] = key, np.flatnonzero(array)
        elif split and array.dtype.kind in "iu":
            found[split] = key, np.sort(array)
    rows = np.sort(np.concatenate([np.empty(0, int), *(own for _, own in found.values())]))
    return found if len(found) > 1 and np.array_equal(rows, np.arange(count)) else {}
