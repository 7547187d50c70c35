"""Plain folders: `SPLIT/CLASS/` of images or texts, or `images/SPLIT/` beside `masks/SPLIT/`."""

import contextlib
from collections.abc import Iterator

from kerasrec.augment.scene import Example
from kerasrec.core.errors import listed, load_line
from kerasrec.core.paths import is_documentation
from kerasrec.core.splits import usual_split
from kerasrec.datasets.formats.class_folders.names import UNLABELLED_NAMES
from kerasrec.exporting import class_masks
from kerasrec.exporting.names import Names, file_name_in, safe
from kerasrec.exporting.writer import Writer, as_text, text_file
from kerasrec.features.mask import FittedMask


class FoldersWriter(Writer):
    holds = "images or single texts of one class each, or segmentation masks"
    layouts = (("Image", "ClassLabel"), ("Text", "ClassLabel"), ("Image", "Mask"))

    def begin(self) -> None:
        self._has_masks, names = isinstance(self.target, FittedMask), self.target.class_names
        if self._has_masks:
            class_masks.write_names(self.folder, names)
            return
        # A name that needs no change keeps it, whichever other name would become the same.
        given, order = Names(UNLABELLED_NAMES), sorted(names, key=lambda name: safe(name) != name)
        folders = {name: given.take(name) for name in order}
        self._class_folders = [folders[name] for name in names]
        changes = [f"{old} -> {new}" for old, new in folders.items() if old != new]
        outcome = f"renamed, as no folder could have the name: {listed(changes, 5)}."
        self.notes.count(len(changes), "class", outcome)
        self.write_class_list(self._class_folders)
        if doubtful := [name for name in self._class_folders if usual_split(name)]:
            own = {split: self.destination / split for split in self.splits}
            builder = "image_folder" if self.input.is_image else "text_folder"
            line = load_line(builder, path=own, class_names=self.destination / "classes.txt")
            self.notes.say(
                f"{listed(doubtful)} may be taken for splits. If so, load it with {line}"
            )

    @contextlib.contextmanager
    def split(self, name: str) -> Iterator[None]:
        if self._has_masks:
            self._images, self._masks = self.make("images", name), self.make("masks", name)
            self._names = [Names()]
            outcome = f"{name!r} is no usual name of a split, so load it by its own folders."
            self.notes.count(not usual_split(name), "split", outcome)
        else:
            self._split, self._names = self.make(name), [Names() for _ in self._class_folders]
            # Keras numbers the folders that it finds, so each split must have them all.
            for folder, count in zip(self._class_folders, self.class_counts, strict=True):
                if count:
                    self.make(name, folder)
        yield

    def write(self, example: Example) -> None:
        target = example[self.target.name]
        if self._has_masks:
            image = self.images[self.input.name].write(example, self._images, self._names[0])
            path = self._masks / f"{image.stem}.png"
            class_masks.write_mask(path, target, self.target, self.notes, coloured=False)
            return
        folder, names = self._split / self._class_folders[target], self._names[target]
        if self.input.is_image:
            self.images[self.input.name].write(example, folder, names)
            return
        text = as_text(example[self.input.name], self.notes)
        outcome = "readers will change a carriage return or a byte-order mark."
        self.notes.count("\r" in text or text.startswith("\ufeff"), "text", outcome)
        name = file_name_in(example["id"]).removesuffix(".txt")
        # A README or a licence is taken for no example.
        name = f"_{name}" if is_documentation(f"{name}.txt") else name
        with text_file(folder / f"{names.take(name)}.txt") as file:
            file.write(text)
