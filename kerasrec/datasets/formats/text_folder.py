"""Text files in class folders."""

import os
import re
from typing import Any

from kerasrec.core import files
from kerasrec.core.errors import listed
from kerasrec.core.paths import Listing
from kerasrec.core.problems import Unusable
from kerasrec.core.source_options import TextOptions
from kerasrec.core.splits import usual_split
from kerasrec.core.validation import Encoding
from kerasrec.datasets.folders.class_folders import ClassFolderSource, is_paperwork
from kerasrec.datasets.folders.folder_layout import CONTAINER_NAMES
from kerasrec.datasets.folders.image_files import images_in
from kerasrec.features.text_classification import LONGEST_TEXT

# Mail and news archives end their names in nothing, a serial number or a hash.
_TEXT_SUFFIX = re.compile(r"(\.(txt|text|md|rst|eml|html?|[0-9]*|[0-9a-f]{8,}))?", re.IGNORECASE)
_LARGEST_FILE = 4 * LONGEST_TEXT
_NAME_IT = 'Save every file as UTF-8, or name their encoding, as in encoding="latin-1" or "utf-16".'


def _is_text(name: str) -> bool:
    return bool(_TEXT_SUFFIX.fullmatch(os.path.splitext(name)[1])) and not is_paperwork(name)


class TextFolder(ClassFolderSource, TextOptions):
    """One folder of text files for each class, with or without split folders above them."""

    name = "text_folder"
    tasks = ("text_classification",)
    _things = "texts"

    encoding: Encoding = "utf-8"

    @classmethod
    def _examples_in(cls, listing: Listing) -> list[str]:
        return list(filter(_is_text, listing.names))

    def _is_example(self, path: str) -> bool:
        return _is_text(path)

    def _example(self, path: str, label: str) -> dict[str, Any] | None:
        where = path
        try:
            return {"text": self._text_of(path)}
        except UnicodeDecodeError as error:
            line = error.object[: error.start].decode(self.encoding, "replace").count("\n") + 1
            where = f"{path}:{line}"
            fault = Unusable("wrong encoding", f"this line is not {self.encoding}. {_NAME_IT}")
        except UnicodeError as error:
            fault = Unusable("wrong encoding", f"it is not {self.encoding} ({error}). {_NAME_IT}")
        except OSError as error:
            fault = Unusable("unreadable text", f"it cannot be read ({error}). Restore it.")
        except Unusable as error:
            fault = error
        self.report(where, fault.kind, fault.message, label=label)
        return None

    def _text_of(self, path: str) -> str:
        if files.size_and_time(path)[0] > _LARGEST_FILE:
            message = f"the file is past the limit of {_LARGEST_FILE:,} bytes. Divide it."
            raise Unusable("text too long", message)
        text = files.read_bytes(path).decode(self.encoding).removeprefix("\ufeff")
        if "\0" in text:
            message = f"it holds zero bytes, so it is not {self.encoding} text. {_NAME_IT}"
            raise Unusable("wrong encoding", message)
        return text.replace("\r\n", "\n").replace("\r", "\n")

    def _report_strays(self, strays: list[str]) -> None:
        # Corpora keep word lists and indexes here, so these do not count as lost examples.
        if strays:
            names = listed(map(os.path.basename, strays), 3)
            message = f"these lie in no class folder, and were not read: {names}."
            self.report(os.path.dirname(strays[0]), "file outside the classes", message, "kept")

    @classmethod
    def recognise(cls, listing: Listing) -> int:
        texts = cls._examples_in(listing) if listing.is_folder else []
        stems = (os.path.splitext(os.path.basename(name))[0] for name in texts)
        # Files named for splits are tables.
        if 2 * sum(not usual_split(stem) for stem in stems) <= len(texts):
            return 0
        if 2 * len(texts) < len(listing.names) or len(images_in(listing)) >= len(texts):
            return 0
        labels = cls._labels_among(texts)
        # "data" with one file holds a table; with several, it is a topic like any other.
        is_topic = sum(os.path.basename(os.path.dirname(name)) == "data" for name in texts) > 1
        containers = CONTAINER_NAMES - {"data"} if is_topic else CONTAINER_NAMES
        return int(labels is None or len(labels - containers) > 1)
