"""Images in class folders."""

from typing import Any

from kerasrec.core.paths import Listing
from kerasrec.core.source_options import ImageOptions
from kerasrec.datasets.folders.class_folders import ClassFolderSource
from kerasrec.datasets.folders.folder_layout import CONTAINER_NAMES
from kerasrec.datasets.folders.image_files import IMAGE_SUFFIXES, begins_like_image, images_in


class ImageFolder(ClassFolderSource, ImageOptions):
    """One folder of images for each class, with or without split folders above them."""

    name = "image_folder"
    tasks = ("image_classification",)
    _things = "images"

    @classmethod
    def _examples_in(cls, listing: Listing) -> list[str]:
        return images_in(listing)

    def _is_example(self, path: str) -> bool:
        return path.lower().endswith(IMAGE_SUFFIXES) or begins_like_image(path)

    def _example(self, path: str, label: str) -> dict[str, Any]:
        return {"image": path}

    @classmethod
    def recognise(cls, listing: Listing) -> int:
        labels = cls._labels_among(images_in(listing)) if listing.is_folder else set()
        if labels is None:
            return 1
        # A folder called "images" has its labels elsewhere, as in "images" beside "masks".
        return int(
            bool(labels) and (len(labels) > 3 or not CONTAINER_NAMES & {*map(str.lower, labels)})
        )
