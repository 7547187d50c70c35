"""Tables that name images: what they have in common, and those with one label an image."""

import functools
import os
import posixpath
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from kerasrec.core import files, paths, slashed
from kerasrec.core.errors import DataError, OptionError, ambiguous, brief, listed, load_line
from kerasrec.core.paths import Listing, common_folder, stem, steps
from kerasrec.core.problems import Unusable
from kerasrec.core.signatures import IMAGE_SUFFIXES
from kerasrec.core.source_options import ImageOptions
from kerasrec.core.splits import split_of
from kerasrec.datasets.formats.tables import (
    cells,
    columns,
    contents,
    one_hot,
    pixels,
    source,
    table_files,
)
from kerasrec.datasets.formats.tables.labelled_table import LabelledTable, class_flags
from kerasrec.datasets.formats.tables.source import Roles
from kerasrec.datasets.formats.tables.table import (
    Column,
    Table,
    file_of,
    held_image,
    ignore,
    positions_of,
)
from kerasrec.datasets.formats.tables.table_files import is_plain_text, preview, split_of_table
from kerasrec.datasets.formats.tables.table_parts import TableFile
from kerasrec.datasets.image_matching import ImageMatcher, holds_images

_MOST_PREVIEWS = 12
_BELOW_FOLDERS = 0.25


class ImageTableSource(source.TableSource):
    """Finds the images that a table's "image" column names."""

    image_column: source.ColumnOption | None = None
    images: paths.OnePath | None = None

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        if self.images is not None:
            self.images = self.options["images"] = paths.absolute(self.images).rstrip("/") or "/"
            if not files.is_folder(self.images):
                raise OptionError(f"`images` must name a folder, and {self.images} is none.")
        elif self._frames:
            # The images' ids begin there.
            self.options["_folders"] = [frame.folder for frame in self._frames]
        self._matcher = functools.cache(self._find_images)
        self._candidates: set[str] = set()
        self._used: set[str] = set()
        self._usual_route = functools.cache(self._find_usual_route)
        self._has_namesakes = functools.cache(self._find_namesakes)
        self._noted_outside: set[str] = set()

    @classmethod
    def _is_own(cls, table: Table, listing: Listing) -> bool:
        """Whether a table is of this format, judged by its preview."""
        raise NotImplementedError

    def _is_likely(self, table: Table) -> bool:
        """Whether one of its own tables is to be preferred to those of which this is false."""
        return True

    @classmethod
    def _previews(cls, listing: Listing) -> Iterator[Table]:
        names = table_files.table_names(listing)
        names = [name for name in names if name.lower().endswith(table_files.TABLE_SUFFIXES)]
        for name in sorted(names, key=is_plain_text)[:_MOST_PREVIEWS]:
            tables = table_files.previews(listing.full(name))
            yield from (table for table in tables if cls._is_own(table, listing))

    def _own_tables(self, listing: Listing) -> list[str]:
        names = table_files.table_names(listing, self.separator)
        names = [name for name in names if not is_plain_text(name)] or names
        tables = {name: preview(listing.full(name)) for name in names}
        own = [name for name, table in tables.items() if table and self._is_own(table, listing)]
        # Beside a table that plainly names images, pixels or stems are a by-product.
        own = [name for name in own if _plainly_names_images(tables[name])] or own
        likely = [name for name in own if (table := tables[name]) and self._is_likely(table)]
        own = [name for name in own if name in likely or _is_like(name, likely)] if likely else own
        # A competition's test table has only the names of images.
        return [n for n in names if n in own or (split_of_table(n) and _is_like(n, own))] or names

    def watched_files(self) -> Iterable[str]:
        yield from super().watched_files()
        for part in self.all_parts:
            table = self._table(part)
            if not (roles := table.sample and self._roles(table)) or "pixels" in roles:
                continue
            # This adds the table's images to the candidates.
            self._matcher(part)
            names = self._sample_names(part)
            if any(slashed.is_anchored(name) or name.startswith("..") for name in names):
                # They may lie anywhere, so only the table can say which they are.
                for _, name in table.rows([roles["image"]], ignore):
                    yield self._expected(part, str(name))
        yield from self._candidates

    def examples(self, split: str) -> Iterator[dict[str, Any]]:
        yield from super().examples(split)
        if split == [*self.plan.splits][-1] and all(s.listing.is_folder for s in self.all_parts):
            folders = set(map(os.path.dirname, self._used))
            unused = sorted(
                p for p in self._candidates - self._used if os.path.dirname(p) in folders
            )
            has_unlabelled = self._unlabelled or any(c.unlabelled for c in self._divided.values())
            if unused and not has_unlabelled:
                message = (
                    f"no row names these images, so they were not read: "
                    f"{listed(map(os.path.basename, unused), 3)}. Add rows for them, or move them."
                )
                self.report(common_folder(unused), "image not in table", message, "kept")

    def _locate(self, part: TableFile, name: Any) -> str:
        """Returns the path of a row's image. A missing one is left for the task to report."""
        if not isinstance(name, str) or not name.strip():
            raise Unusable("no image name", f"{brief(name)} names no image. Fill in its file name.")
        matcher = self._matcher(part.whole)
        found = matcher.find(name, part.path) or [self._expected(part, name)]
        if len(found) > 1 and part.split:
            found = [path for path in found if matcher.split_of_image(path) == part.split] or found
        if len(found) > 1:
            shown = listed(sorted(slashed.relpath(path, self._base(part)) for path in found), 3)
            raise Unusable(
                "several images fit",
                f"{brief(name)} could be any of {shown}. Write its folder in the table, or name "
                "the folder with `images=`.",
            )
        self._used.add(found[0])
        return found[0]

    def _note_if_outside(self, part: TableFile, name: str, path: str, where: str) -> None:
        """Reports a row that leaves the dataset, unless the table reaches all its images so."""
        if file_of(part.path) is None:
            return  # A frame lies in no folder.
        if path in self._candidates or not (route := _route(name)) or files.is_remote(path):
            return
        homes = [self.images, *(each.folder for each in self.listings())]
        if path.startswith(tuple(slashed.join(home, "") for home in homes if home)):
            return
        usual = self._usual_route(part.whole)
        is_usual = route == usual or 0 < route < usual
        if is_usual and not self._has_namesakes(part.whole):
            return
        # Where all the rows do so, a word for each folder is enough.
        key = os.path.dirname(path) if is_usual else where
        if key not in self._noted_outside and files.exists(path):
            self._noted_outside.add(key)
            message = (
                f"{brief(name, 200)} lies outside the dataset's folder, and was read from there. "
                "If that is not meant, correct or remove the row."
            )
            self.report(where, "image outside the dataset", message, "kept")

    def _find_usual_route(self, part: TableFile) -> int:
        return statistics.mode([*map(_route, self._sample_names(part))] or [0])

    def _find_namesakes(self, part: TableFile) -> bool:
        """Whether the given folder has images by the table's names, as a copy of a dataset does."""
        own = {os.path.basename(name) for name in part.listing.names}
        return any(os.path.basename(name) in own for name in self._sample_names(part))

    def _base(self, part: TableFile) -> str:
        return str(self.images or os.path.dirname(part.path) or part.listing.folder)

    def _expected(self, part: TableFile, name: str) -> str:
        """Returns where an image is looked for first."""
        return name if files.is_remote(name) else posixpath.join(self._base(part), name.strip())

    def _image_id(self, path: str) -> str:
        return self._image_name(path)

    @functools.cached_property
    def _image_name(self) -> Callable[[str], str]:
        folders = [f"{part.listing.folder}/" for part in self.all_parts]
        return paths.namer([f"{self.images}/"] if self.images else [*folders, *self._candidates])

    def _sample_names(self, part: TableFile) -> list[str]:
        table = self._table(part)
        values = table.values((self._roles(table) or {})["image"])
        return [value for value in values if isinstance(value, str)]

    def _find_images(self, part: TableFile) -> ImageMatcher:
        names = self._sample_names(part)
        given = next(split for split, some in self.parts.items() if part in some)
        file = file_of(part.path)
        named = file and split_of_table(slashed.relpath(file, part.listing.folder))
        is_sheet_of_split = file and file != part.path and len(self.parts) > 1
        split = named or (given if self.has_given_splits or is_sheet_of_split else None)
        if (
            file_of(part.path) is None
            and self.images is None
            and (named_files := self._named_files(part))
        ):
            self._candidates.update(named_files)
            return ImageMatcher(named_files, split, self._base(part))
        for folders in self._places(part):
            listings = map(self.listing, folders)
            images = [at.full(name) for at in listings for name in at.with_suffix(*IMAGE_SUFFIXES)]
            matcher = ImageMatcher(images, split, self._base(part))
            if not names or any(matcher.find(name, part.path) for name in names):
                self._candidates.update(images if names else ())
                return matcher
        if part in self._unlabelled:
            return matcher
        raise DataError(
            f"{part.path} names images such as {listed(dict.fromkeys(names), 2)}, and none of "
            f"them is under {self.images or part.listing.folder}. Name their folder with "
            "`images=`, or their column with `image_column=`."
        )

    def _named_files(self, part: TableFile) -> list[str]:
        """Returns the files that a frame names from the working directory, if it names them so."""
        table = self._table(part)
        rows = table.rows([(self._roles(table) or {})["image"]], ignore)
        names = dict.fromkeys(name for _, name in rows if isinstance(name, str))
        found = (paths.absolute(self._expected(part, name.replace("\\", "/"))) for name in names)
        return [path for path in found if not files.is_remote(path) and os.path.isfile(path)]

    def _places(self, part: TableFile) -> Iterator[list[str]]:
        """Yields where to look. The folder above is never walked whole: it may be a home folder."""
        if self.images is not None:
            yield [str(self.images)]
            return
        above = part.listing.folder
        # Nor is the working directory, for a frame.
        if file_of(part.path) is not None:
            yield [above]
            above = os.path.dirname(above)
        first_steps = {name.replace("\\", "/").split("/")[0] for name in self._sample_names(part)}
        beside = [
            slashed.join(above, child)
            for child in files.children(above)
            if holds_images(child) or split_of(child, whole=True) or child in first_steps
        ]
        yield [folder for folder in beside if files.is_folder(folder)]


class ImageTable(ImageTableSource, LabelledTable, ImageOptions):
    """A table of image file names and labels."""

    name = "image_table"
    input_kind = "image"
    tasks = ("image_classification", "image_multilabel", "image_regression")

    @classmethod
    def _is_labelled(cls, table: Table) -> bool:
        if table_files.is_not_data(table.path) or not (found := _image_columns(table)):
            return False
        taken = [position for column in found for position in positions_of(column)]
        has_labels = columns.plain_labels(table, taken) or class_flags(table, taken)
        return bool(has_labels) and cls._is_own(table, Listing(table.path))

    @classmethod
    def _is_own(cls, table: Table, listing: Listing) -> bool:
        if (column := pixels.find(table)) is not None and not columns.of_images(table):
            has_text = columns.named(table, cells.TEXT_NAMES[0])
            return table.width > len(positions_of(column)) and not has_text
        found = _name_columns(table)
        has_labels = found and (columns.label_candidates(table, found) or _other_targets(table))
        return bool(has_labels) and not columns.has_boxes(table) and _names_images(table, listing)

    def _is_likely(self, table: Table) -> bool:
        return bool(_other_targets(table)) if self.task == "regression" else _has_classes(table)

    @classmethod
    def recognise(cls, listing: Listing) -> float:
        return table_files.below_other_layouts(listing, cls._sureness(listing))

    @classmethod
    def _sureness(cls, listing: Listing) -> float:
        sureness = 0.0
        images = listing.with_suffix(*IMAGE_SUFFIXES)
        folders = {name.split("/")[-2] for name in images if "/" in name}
        has_class_folders = sum(not split_of(folder) for folder in folders) > 1
        for table in cls._previews(listing):
            if has_class_folders and _repeats_folders(table, folders):
                continue
            if not _has_classes(table):
                # Numbers about images also lie beside data of other formats.
                is_text = columns.named(table, cells.TEXT_NAMES[0])
                sureness = sureness if has_class_folders or is_text else 1.5
                continue
            # Posts with a picture each could be either task.
            if columns.named(table, cells.TEXT_NAMES[0]):
                return 1
            # Beside class folders, a table that names no label is a list of credits or sizes.
            if columns.named(table, *cells.LABEL_NAMES) or not has_class_folders:
                return 2
            if one_hot.is_one_label(table, class_flags(table, _name_columns(table))):
                return 2
        return sureness or 1.5 * (not listing.is_folder and _is_spaced_list(listing.path))

    @classmethod
    def recognise_as_asked(cls, listing: Listing) -> float:
        """A folder with a list such as `a.jpg 31` fits too, if its task is no classification."""
        names = [name for name in table_files.table_names(listing) if is_plain_text(name)]
        is_list = (_is_spaced_list(listing.full(name)) for name in names[:_MOST_PREVIEWS])
        return cls.recognise(listing) or _BELOW_FOLDERS * any(is_list)

    def _choose(self, table: Table) -> Roles:
        if self.image_column is not None:
            image: Column = self._column(table, "image")
        elif isinstance(first := next(iter(found := _image_columns(table)), None), tuple):
            image = first
        else:
            image = self._column(table, "image", [n for n in found if isinstance(n, int)])
        role = "pixels" if pixels.hold_images(table, image) else "image"
        label = self._label(table, set(positions_of(image)))
        dense = contents.dense_targets(table) if role == "image" else {}
        if isinstance(label, int) and (task := dense.get(label)):
            seen = f"In {table.path}, {table.title(label)!r} is for {task}, and holds no labels."
            raise ambiguous(seen, {"To read it": self._line_for(table, label, task)})
        return {role: image, "label": label}

    def _doubts(self, table: Table, roles: Roles) -> Iterator[tuple[str, str]]:
        yield from super()._doubts(table, roles)
        if self.label_column is not None or self.task or self._frames or "pixels" in roles:
            return
        for column, task in contents.dense_targets(table).items():
            message = (
                f"{columns.spelt(table, column)!r} is for {task}, and was not read. Pass "
                f"task={self._task!r} to confirm, or use {self._line_for(table, column, task)}."
            )
            yield "unused objects" if task == contents.DETECTION else "unused masks", message

    def _line_for(self, table: Table, column: Column, task: str) -> str:
        """Only Hugging Face's tables hold objects or masks in their cells."""
        title = columns.spelt(table, column)
        if self._frames:
            return f"kerasrec.load(datasets.Dataset.from_pandas(frame), task={task!r})"
        return load_line("huggingface", path=self.path, task=task, label_column=title)

    def details(self) -> dict[str, Any]:
        found = super().details()
        if isinstance(names := found["columns"].get("pixels"), list):
            found["columns"]["pixels"] = f"{names[0]} to {names[-1]}"
        return found

    def _examples(self, part: TableFile, roles: Roles) -> Iterator[dict[str, Any]]:
        return (self._from_pixels if "pixels" in roles else self._from_names)(part, roles)

    def _from_pixels(self, part: TableFile, roles: Roles) -> Iterator[dict[str, Any]]:
        table = self._table(part)
        prefix, key = self._id_prefix(table), self._target_key
        for number, cell, label in self._labelled_rows(part, roles):
            where = table.place(number)
            try:
                image = pixels.image_of(cell)
            except Unusable as fault:
                self.report(
                    where, fault.kind, fault.message, label=label if type(label) is str else None
                )
                continue
            yield {"id": f"{prefix}{number}", "image": image, key: label, "_where": where}

    def _from_names(self, part: TableFile, roles: Roles) -> Iterator[dict[str, Any]]:
        table = self._table(part)
        prefix, key = self._id_prefix(table), self._target_key
        first_rows: dict[str, int] = {}
        for number, name, label in self._labelled_rows(part, roles):
            where = table.place(number)
            if isinstance(name, dict) and (image := held_image(name)) is not None:
                yield {"id": f"{prefix}{number}", "image": image, key: label, "_where": where}
                continue
            name = name.get("path") if type(name) is dict else name
            try:
                path = self._locate(part, name)
            except Unusable as fault:
                self.report(where, fault.kind, fault.message)
                continue
            self._note_if_outside(part, str(name), path, where)
            if (first := first_rows.setdefault(path, number)) != number:
                message = (
                    f"{name!r} is also named at {prefix or 'row '}{first}, and each row is an "
                    "example. Remove one if that is not meant."
                )
                self.report(where, "image named twice", message, "kept")
            yield {"id": self._image_id(path), "image": path, key: label, "_where": where}


def _is_spaced_list(path: str) -> bool:
    table = preview(path, " ") if is_plain_text(path) else None
    return bool(table and columns.of_images(table) and _other_targets(table))


def _route(name: str) -> int:
    """Returns how many folders a path climbs, or -1 if it is absolute."""
    name = name.strip()
    return -1 if slashed.is_anchored(name) else steps(posixpath.normpath(name)).count("..")


def _plainly_names_images(table: Table | None) -> bool:
    return bool(table and columns.image_candidates(table) and pixels.find(table) is None)


def _repeats_folders(table: Table, folders: set[str]) -> bool:
    """Whether a table only says again, as pixels, stems or flags, what class folders hold."""
    labels = columns.named(table, *cells.LABEL_NAMES)
    if _plainly_names_images(table):
        return not labels and bool(folders.intersection(table.names or ()))
    values = (str(value) for position in labels for value in table.values(position))
    return pixels.find(table) is not None or not folders.isdisjoint(values)


def _has_classes(table: Table) -> bool:
    taken = [position for column in _image_columns(table) for position in positions_of(column)]
    return bool(columns.label_candidates(table, taken))


def _other_targets(table: Table) -> list[int]:
    """Returns the columns of numbers or of several labels, whose cells need not repeat."""
    taken = [position for column in _image_columns(table) for position in positions_of(column)]
    taken += columns.named(table, cells.DETAIL_NAMES - {"count", "year"})
    return columns.of_numbers(table, taken) + columns.of_label_lists(table, taken)


def _name_columns(table: Table) -> list[int]:
    return columns.image_candidates(table) or columns.stem_candidates(table)


def _image_columns(table: Table) -> Sequence[Column]:
    """Returns the columns that may hold images or name them."""
    found = pixels.find(table)
    return _name_columns(table) if found is None or columns.of_images(table) else [found]


def _names_images(table: Table, listing: Listing) -> bool:
    """Whether a column holds images or their file names, or else the stems of images nearby."""
    for position in _name_columns(table):
        values = table.values(position)
        if cells.mostly(cells.is_image, values, 0.5):
            return True
        if listing.is_folder:
            stems = set(map(stem, listing.with_suffix(*IMAGE_SUFFIXES)))
        else:
            near = [c for c in files.children(listing.folder) if holds_images(c) or split_of(c)]
            folders = [listing.folder, *(listing.full(child) for child in near)]
            children = (name for folder in folders for name in files.children(folder))
            stems = {stem(name) for name in children if cells.is_image(name)}
        if cells.mostly(stems.__contains__, [str(v).rpartition("/")[2] for v in values], 0.5):
            return True
    return False


def _is_like(name: str, own: list[str]) -> bool:
    """Whether it is named for a split that has no table yet, and is of their file type."""
    taken = set(map(split_of_table, own))
    suffixes = {os.path.splitext(each)[1] for each in own}
    is_free = None not in taken and split_of_table(name) not in taken
    return is_free and os.path.splitext(name)[1] in suffixes
