"""Writes the files of a store."""

import io
import json
import re
from collections.abc import Mapping, Sequence
from typing import IO, Any

import google_crc32c
import numpy as np
import pyarrow as pa

from kerasrec.core import slashed
from kerasrec.records import columns
from kerasrec.records.manifest import INDEX_DTYPE, MANIFEST_NAME, Asset, Manifest, manifest_text

_TFDS_FEATURES = "tensorflow_datasets.core.features"


def plain_name(name: str) -> str:
    """A dataset's name as a folder and as TFDS accept it."""
    plain = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:60]
    return plain if plain[:1].isalpha() else f"data_{plain}".rstrip("_")


def shard_name(dataset: str, split: str, number: int, count: int) -> str:
    return f"{plain_name(dataset)}-{split}.tfrecord-{number:05d}-of-{count:05d}"


def write_records(file: IO[bytes], records: pa.Array, sizes: np.ndarray) -> np.ndarray:
    """Appends to a shard. Returns the index rows, with each record's length as its `end`."""
    frames = columns.frame(records)
    data, offsets = columns.bytes_and_offsets(frames)
    file.write(data.data)
    rows = np.empty(len(frames), INDEX_DTYPE)
    rows["end"], rows["crc"], rows["size"] = np.diff(offsets), columns.checksums(frames), sizes
    return rows


def joined_index(parts: Sequence[np.ndarray]) -> bytes:
    """The index file for the results of `write_records`, given in order."""
    rows = np.concatenate(parts)
    rows["end"] = np.cumsum(rows["end"])
    return rows.tobytes()


def npy_bytes(array: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return file.getvalue()


def write_asset(folder: str, name: str, content: bytes) -> Asset:
    with open(slashed.join(folder, name), "wb") as file:
        file.write(content)
    return Asset(num_bytes=len(content), crc=google_crc32c.value(content))


def write_descriptions(
    folder: str,
    manifest: Manifest,
    features: Mapping[str, Any],
    classes: Mapping[str, Sequence[str]],
) -> None:
    """Writes the manifest, and the files with which `tfds.builder_from_directory` opens a store.

    `features` describes each record key, and `classes` has the names for those that hold ids.
    """
    splits = [
        {
            "name": name,
            "shardLengths": [str(shard.num_examples) for shard in split.shards],
            "numBytes": str(sum(shard.num_bytes for shard in split.shards)),
            "filepathTemplate": "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}",
        }
        for name, split in manifest.splits.items()
    ]
    info = {"name": plain_name(manifest.name), "version": "1.0.0", "fileFormat": "tfrecord"}
    top = _feature("features_dict.FeaturesDict", featuresDict={"features": features})
    for name, text in {
        "dataset_info.json": json.dumps({**info, "splits": splits}, indent=1),
        "features.json": json.dumps(top, indent=1),
        **{f"{k}.labels.txt": "".join(f"{n}\n" for n in names) for k, names in classes.items()},
        MANIFEST_NAME: manifest_text(manifest),
    }.items():
        write_asset(folder, name, text.encode(errors="backslashreplace"))


def tfds_text() -> dict[str, Any]:
    return _feature("text_feature.Text", text={})


def tfds_label(num_classes: int) -> dict[str, Any]:
    return _feature("class_label_feature.ClassLabel", classLabel={"numClasses": str(num_classes)})


def tfds_image(channels: int) -> dict[str, Any]:
    shape = {"dimensions": ["-1", "-1", str(channels)]}
    return _feature("image_feature.Image", image={"shape": shape, "dtype": "uint8"})


def tfds_tensor(shape: Sequence[int], dtype: str, encoding: str = "none") -> dict[str, Any]:
    """A tensor whose one unknown dimension, if any, is -1."""
    dimensions = {"dimensions": [str(side) for side in shape]}
    tensor = {"shape": dimensions, "dtype": dtype, "encoding": encoding}
    return _feature("tensor_feature.Tensor", tensor=tensor)


def tfds_sequence(feature: Mapping[str, Any]) -> dict[str, Any]:
    return _feature("sequence_feature.Sequence", sequence={"feature": feature, "length": "-1"})


def _feature(class_name: str, **content: Any) -> dict[str, Any]:
    return {"pythonClassName": f"{_TFDS_FEATURES}.{class_name}", **content}
