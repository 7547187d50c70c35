"""Every task, by the name that manifests and `info.task` give it."""

from typing import NamedTuple

from kerasrec.core.errors import StoreError
from kerasrec.features.detection import DetectionChecker, DetectionForm
from kerasrec.features.image_classification import (
    ImageClassificationChecker,
    ImageClassificationForm,
)
from kerasrec.features.task import Checker, Form
from kerasrec.features.text_classification import TextChecker, TextForm
from kerasrec.records.store import Store


class Task(NamedTuple):
    checker: type[Checker]
    form: type[Form]


TASKS = {
    "text_classification": Task(TextChecker, TextForm),
    "image_classification": Task(ImageClassificationChecker, ImageClassificationForm),
    "detection": Task(DetectionChecker, DetectionForm),
}


def form_of(store: Store) -> Form:
    if store.manifest.task not in TASKS:
        raise StoreError(f"{store.path} holds the task {store.manifest.task!r}. Upgrade kerasrec.")
    return TASKS[store.manifest.task].form(store)
