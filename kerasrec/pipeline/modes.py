"""Whether a store is fetched by index, streamed or read by a service, and what each can do."""

import re

from kerasrec.core.errors import OptionError, brief
from kerasrec.core.file_systems import is_tensorflows, scheme_of
from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.core.tf_file_system import tensorflow_reads
from kerasrec.interop.warning_place import once_for, warn
from kerasrec.pipeline.joined_store import JoinedStore
from kerasrec.pipeline.proportions import is_uneven
from kerasrec.records.store import Store

_SERVICE = re.compile(r"grpc://([\w.-]+|\[[0-9a-fA-F:]+\]):[0-9]{1,5}")


def choose_mode(store: Store, options: PipelineOptions) -> None:
    """Sets `streaming`, which a service implies, and turns off the cache of a stream."""
    if isinstance(store, JoinedStore):
        subject = "A combination" if len(store.parts) > 1 else "A fold of texts"
        _fetch_by_index(options, f"{subject} rewrites its records as they are read")
    elif is_uneven(store, options):
        _fetch_by_index(options, "`balance` draws examples from all over the store")
    if options.service is not None:
        _check_service(store, options)
    if options.streaming is None:
        options.streaming = bool(options.service) or store.is_remote
    if scheme_of(store.path) == "gs" and is_tensorflows(store.path) and not options.service:
        with once_for(store.path):
            warn(
                f"{store.path} is read through TensorFlow, which may fetch many times the bytes "
                'that are wanted. To fetch only those, pip install "kerasrec[gcs]".'
            )
    if not options.streaming:
        return
    if options.cache not in ("auto", False):
        remedy = "`service`" if options.service else "pass streaming=False to fetch by index"
        raise OptionError(
            f"cache={options.cache!r} cannot be used here: a streamed store is read anew each "
            f"epoch. Leave out `cache`, or {remedy}."
        )
    options.cache = False


def _fetch_by_index(options: PipelineOptions, reason: str) -> None:
    if options.streaming or options.service:
        raise OptionError(
            f"{reason}, so it can neither be streamed nor come from a `service`. Leave out "
            f"`{'service' if options.service else 'streaming'}`."
        )
    options.streaming = False


def _check_service(store: Store, options: PipelineOptions) -> None:
    if not _SERVICE.fullmatch(options.service or ""):
        raise OptionError(
            '`service` is the address of a tf.data dispatcher, such as "grpc://host:5050". '
            f"Received: {brief(options.service)}."
        )
    if options.streaming is False:
        raise OptionError("The workers of a `service` stream the store. Leave out streaming=False.")
    if options.length_buckets and options.shuffle:
        raise OptionError(
            "`length_buckets` cannot group examples that the workers of a `service` shuffle. "
            "Leave out one of them."
        )
    if store.is_remote and not tensorflow_reads(scheme := scheme_of(store.path)):
        raise OptionError(
            f"The workers of a `service` read with TensorFlow alone, which has no {scheme}://. "
            "Keep the store in a folder that they mount or at gs://, or leave out `service`."
        )
    if store.manifest.linked_files:
        raise OptionError(
            "This store points into the source's files for its images, which the workers of a "
            "`service` cannot follow. Load the source with in_place=False."
        )
