"""The samples of a tar file, read in one pass and never unpacked."""

import collections
import contextlib
import dataclasses
import itertools
import lzma
import re
import tarfile
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from kerasrec.core import files
from kerasrec.core.errors import DataError, listed
from kerasrec.core.paths import is_documentation, is_hidden
from kerasrec.core.signatures import has_image_suffix
from kerasrec.core.splits import split_of

SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
LARGEST_FIELD = 256 << 20
_SIDE_BY_SIDE, _RUN_BYTES = 4, 16 << 20
_GLANCED_SAMPLES, _GLANCED_BYTES = 12, 1 << 20
_DAMAGE = (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError)
_YOLO_ROW = re.compile(rb"(\d+(\.0*)?([ \t]+[-+.\deE]+){4,})?\s*")
_CLASS_FIELDS = {"cls", "cls2"}


class DamagedShard(DataError):
    """A shard that cannot be read to its end."""


@dataclasses.dataclass
class Sample:
    """Neighbouring members with one key.

    Attributes:
        fields: The bytes of each field, or None for one that was not wanted.
        fault: The kind and the message of what makes it unusable.
    """

    key: str
    fields: dict[str, bytes | None] = dataclasses.field(default_factory=dict)
    fault: tuple[str, str] | None = None


class _CheckedHeader(tarfile.TarInfo):
    """tarfile takes a cut or damaged header for the end of the file, and so loses samples."""

    @classmethod
    def fromtarfile(cls, tar: Any) -> Any:
        follows_zeros = vars(tar).pop("is_at_zeros", False)
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            tar.is_at_zeros = isinstance(error, tarfile.EOFHeaderError)  # type: ignore[attr-defined]
            if tar.is_at_zeros or (follows_zeros and "invalid" not in type(error).__name__.lower()):
                raise
            raise tarfile.ReadError(str(error)) from None


def samples(path: str, is_wanted: Callable[[str, int], bool]) -> Generator[Sample, None, None]:
    """`is_wanted` takes a field's name and size. Raises `DamagedShard` after the whole samples."""
    sample, count = None, 0
    try:
        with (
            files.open_binary(path) as file,
            # Shards that were joined with `cat` have zeros between them.
            tarfile.open(fileobj=file, tarinfo=_CheckedHeader, ignore_zeros=True) as tar,
        ):
            while member := tar.next():
                # It would otherwise remember every member.
                vars(tar)["members"].clear()
                if not (member.isfile() and (named := _key_and_field(member.name))):
                    continue
                key, field = named
                if sample and sample.key != key:
                    yield sample
                    sample, count = None, count + 1
                sample = sample or Sample(key)
                if field in sample.fields:
                    message = f"it has the field {field!r} twice. Give each sample its own key."
                    sample.fault = "repeated field", message
                sample.fields[field] = None
                if is_wanted(field, member.size):
                    if member.size > LARGEST_FIELD:
                        sample.fault = too_large(field)
                    elif content := tar.extractfile(member):
                        sample.fields[field] = content.read()
    except _DAMAGE as error:
        cause = "it is no tar file" if "\n" in str(error) else error
        raise DamagedShard(
            f"{path} is cut or damaged after {count:,} samples ({cause}). Copy or write it again."
        ) from error
    if sample:
        yield sample


def too_large(field: str) -> tuple[str, str]:
    limit = f"{LARGEST_FIELD >> 20} MiB"
    return "field too large", f"the field {field!r} is past the limit of {limit}. Remove it."


def _key_and_field(name: str) -> tuple[str, str] | None:
    *folders, base = (step for step in ["", *name.split("/")] if step != ".")
    stem, dot, field = base.partition(".")
    top = [*filter(None, folders), base][0]
    is_meta = top.startswith("__") and top.endswith("__")
    if not dot or is_meta or any(map(is_hidden, [*folders, base])) or is_documentation(base):
        return None
    return "/".join([*filter(None, folders), stem]), field.lower()


def side_by_side(
    paths: Sequence[str], is_wanted: Callable[[str, int], bool]
) -> Iterator[tuple[str, list[Sample], DamagedShard | None]]:
    """Yields runs of samples in the shards' order, while threads read on in the next few shards."""
    waiting = iter(paths)
    with contextlib.ExitStack() as readers, ThreadPoolExecutor(_SIDE_BY_SIDE) as pool:
        ahead: collections.deque[Any] = collections.deque()
        while True:
            for path in itertools.islice(waiting, _SIDE_BY_SIDE - len(ahead)):
                reader = readers.enter_context(contextlib.closing(samples(path, is_wanted)))
                ahead.append((path, reader, pool.submit(_next_run, reader)))
            if not ahead:
                return
            path, reader, future = ahead.popleft()
            run, damage = future.result()
            if run and not damage:
                ahead.appendleft((path, reader, pool.submit(_next_run, reader)))
            yield path, run, damage


def _next_run(reader: Iterator[Sample]) -> tuple[list[Sample], DamagedShard | None]:
    run, size = [], 0
    try:
        for sample in reader:
            run.append(sample)
            size += sum(len(data or b"") + 1024 for data in sample.fields.values())
            if size > _RUN_BYTES:
                break
    except DamagedShard as damage:
        return run, damage
    return run, None


def is_shard(path: str) -> bool:
    """Whether a tar begins with samples, and is no packed folder of another format."""

    def is_wanted(field: str, size: int) -> bool:
        return field.endswith(("txt", "json")) and size < _GLANCED_BYTES

    first: list[Sample] = []
    with contextlib.suppress(DamagedShard), contextlib.closing(samples(path, is_wanted)) as every:
        for sample in itertools.islice(every, _GLANCED_SAMPLES):
            first.append(sample)
    whole = [each for each in first if len(each.fields) > 1]
    if not whole:
        # Nobody packs a folder of texts that are each compressed.
        return bool(first) and all([*each.fields] == ["txt.gz"] for each in first)
    if any(_CLASS_FIELDS & each.fields.keys() for each in whole):
        return True
    # Roboflow's names have dots in them, so that the copies of a photo share a key.
    if 2 * len(whole) <= len(first) or any(
        field.endswith("xml") or "rf." in field for each in whole for field in each.fields
    ):
        return False
    kinds = collections.Counter(frozenset(each.fields) for each in whole)
    # train.csv beside train.json, or cat.1.jpg beside cat.2.jpg.
    if all(split_of(each.key.rpartition("/")[2], whole=True) for each in whole) or any(
        field.partition(".")[0].isdigit() for fields in kinds for field in fields
    ):
        return False
    has_images = any(has_image_suffix(f".{field}") for fields in kinds for field in fields)
    texts = [each.fields["txt"] or b"" for each in whole if "txt" in each.fields]
    is_yolo = has_images and texts and all(_is_yolo(text) for text in texts)
    is_labelme = any(
        b'"shapes"' in (data := each.fields.get("json") or b"{}") and b'"imagePath"' in data
        for each in whole
    )
    is_only_images = all(fields <= {"jpg", "jpeg", "png"} for fields in kinds)
    # As in train-0000.tar, and not in photos-2024.tar.
    is_numbered = re.search(r"[-_./]0[0-9]{2,5}\.t[a-z.2]+$", path)
    return not (is_yolo or is_labelme or (is_only_images and not is_numbered))


def _is_yolo(text: bytes) -> bool:
    return bool(_YOLO_ROW.fullmatch(text.lstrip(b"\xef\xbb\xbf \r\n").partition(b"\n")[0][:200]))


def missing_numbers(paths: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yields a shard of each numbered set that has gaps, with the numbers that it lacks."""
    sets: dict[tuple[str, str], dict[int, str]] = collections.defaultdict(dict)
    for path in paths:
        if found := re.fullmatch(r"(.*\D)(\d{1,6})((?:-of-\d+)?\.[a-z.]+2?)", path.lower()):
            if counted := re.fullmatch(r"(.*\D)(\d{1,6})(-of-\d+\.[a-z.]+2?)", path.lower()):
                found = counted
            sets[found[1], found[3]][int(found[2])] = path
    for (_, ending), own in sets.items():
        total = re.match(r"-of-(\d{1,6})", ending)
        start = min(*own, 1) if total else min(own)
        end = start + int(total[1]) if total else max(own)
        lacking = [number for number in range(start, end) if number not in own]
        # One shard alone is a sample, and years or sizes in names are no numbering.
        if lacking and len(own) > 1 and (total or len(lacking) <= len(own)):
            yield own[min(own)], listed(lacking, 5)
