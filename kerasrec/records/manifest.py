"""The versioned description of a store. docs/store.md gives the format."""

import json
import os
from typing import Annotated, Any, Literal

import google_crc32c
import numpy as np
import pydantic

from kerasrec.core import files, slashed
from kerasrec.core.errors import KerasrecError, StoreError
from kerasrec.core.paths import MARKER_NAME

FORMAT_VERSION = 2
MANIFEST_NAME = "kerasrec.json"
PROBLEMS_NAME = "problems.jsonl"
SIDE_TABLE_SUFFIX = ".side.npy"

# `end` counts bytes through the split's shards laid end to end, `crc` covers the whole framed
# record, and `size` is its number of tokens or boxes.
INDEX_DTYPE = np.dtype([("end", "<i8"), ("crc", "<u4"), ("size", "<u4")])

FileName = Annotated[str, pydantic.Field(pattern=r"^\w[\w.-]*$")]


class Shard(pydantic.BaseModel):
    name: FileName
    num_bytes: int
    num_examples: int


class Split(pydantic.BaseModel):
    shards: list[Shard]
    class_counts: list[int]
    statistics: dict[str, Any]

    @property
    def num_examples(self) -> int:
        return sum(shard.num_examples for shard in self.shards)


class Asset(pydantic.BaseModel):
    """A file beside the shards: an index, the vocabulary or the list of problems."""

    num_bytes: int
    crc: int


class FeatureEntry(pydantic.BaseModel):
    """One feature of the schema."""

    name: str
    kind: str
    is_target: bool
    # What goes before its keys in records, in `layout` and in `statistics`, and before its files.
    prefix: str = ""
    # Whether `class_names` and `class_counts` are its own. Others keep theirs under their prefix.
    leads: bool = False
    # What new data must know of how these values were read. It changes no batch of this store.
    settings: dict[str, Any] = {}


class Manifest(pydantic.BaseModel):
    format: Literal["kerasrec"] = "kerasrec"
    format_version: int = FORMAT_VERSION
    name: str
    task: str
    class_names: list[str]
    splits: dict[FileName, Split]
    # Empty in version 1, where the task says what they are.
    features: list[FeatureEntry] = []
    # How the features laid out the records, such as the tokenizer or the image encoding.
    layout: dict[str, Any]
    assets: dict[FileName, Asset]
    # Sizes of the user's files that records point into.
    linked_files: dict[str, int] = {}
    problem_summary: str = ""
    details: dict[str, Any] = {}
    how_read: list[str] = []
    # What it was made from: see `preparing.freshness`.
    origin: dict[str, Any] = {}


def index_name(split: str) -> str:
    return f"{split}.index"


def side_table_name(name: str) -> str:
    """An array with a row for each record. It changes no batch, and a store may lack it."""
    return name + SIDE_TABLE_SUFFIX


def is_store(folder: str) -> bool:
    """Raises `StoreError` for a store that we may not look into, which would seem to be none."""
    path = slashed.join(folder, MANIFEST_NAME)
    try:
        files.size_and_time(path)
    except PermissionError as error:
        if files.exists(slashed.join(os.path.dirname(folder), MARKER_NAME)):
            raise unreadable(folder, error) from error
        return False
    except (OSError, ValueError):
        return False
    return True


def manifest_text(manifest: Manifest) -> str:
    content = json.loads(json.dumps(manifest.model_dump()))
    return json.dumps({**content, "checksum": _checksum(content)}, indent=1)


def read_manifest(folder: str) -> Manifest:
    path = slashed.join(folder, MANIFEST_NAME)
    try:
        content = json.loads(files.read_bytes(path))
        version = content["format_version"]
        if version > FORMAT_VERSION:
            raise StoreError(
                f"{path} has format version {version}, and this kerasrec reads up to "
                f"{FORMAT_VERSION}. Upgrade kerasrec."
            )
        # Version 1 has no checksum.
        checksum = content.pop("checksum", None)
        if (version, checksum) != (1, None) and checksum != _checksum(content):
            raise damaged(path, "is damaged or was edited: its checksum is wrong")
        return Manifest.model_validate(content)
    except OSError as error:
        raise unreadable(path, error) from error
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise damaged(path, f"cannot be read ({str(error).splitlines()[0]})") from error


def _checksum(content: dict[str, Any]) -> int:
    # Of the values, not the file, so that other line ends or indentation do no harm.
    return int(google_crc32c.value(json.dumps(content, separators=(",", ":")).encode()))


class NoAccess(StoreError):
    """The system refused to read a file of a store, which may well be sound."""


def unreadable(path: str, error: OSError) -> StoreError:
    """Only a file that is gone counts as damage: deleting a store mends no other fault."""
    if isinstance(error, FileNotFoundError | IsADirectoryError | NotADirectoryError):
        return damaged(path, "is missing")
    if isinstance(error, KerasrecError):
        return NoAccess(str(error))
    if isinstance(error, PermissionError):
        return NoAccess(
            f"{path} cannot be read: permission denied. Give this user the right to read it and "
            "to enter its folders, or load the source with a `data_dir` of your own."
        )
    return NoAccess(
        f"{path} cannot be read: {error.strerror or error}. Mend that cause, and try again."
    )


def damaged(path: str, fault: str) -> StoreError:
    return StoreError(
        f"{path} {fault}. Restore the file, or delete the folder {os.path.dirname(path)} and "
        "load the source again to rebuild it."
    )


def unwritable(path: str, error: OSError) -> StoreError:
    if files.is_remote(path):
        return StoreError(
            f"The store cannot be written at {path}: {str(error).rstrip('.')}. Check that the "
            "place exists and may be written, or choose another with `data_dir=`."
        )
    return StoreError(
        f"The store cannot be written at {path}: {error.strerror or error}. Nothing of it was "
        "kept. Make room, or choose another place with `data_dir=` or KERASREC_DATA_DIR."
    )
