import pydoc
import re
import typing

import pytest
from pydantic.fields import FieldInfo

import kerasrec
from kerasrec.core.declared_options import options_model
from kerasrec.core.keywords import LoadKeywords, PipelineKeywords, SourceKeywords
from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.core.source_options import ClassOptions, SplitOptions
from kerasrec.datasets import tasks
from kerasrec.datasets.file_source import FileSource


def words_in(hint):
    """The values of every `Literal` inside a type."""
    if typing.get_origin(hint) is typing.Literal:
        return set(typing.get_args(hint))
    return {word for part in typing.get_args(hint) for word in words_in(part)}


def test_the_keywords_are_the_options_that_are_checked():
    builders = (kerasrec.TextClassificationBuilder, kerasrec.SegmentationBuilder)
    source = {n: f for each in builders for n, f in options_model(each).model_fields.items()}
    source |= ClassOptions.model_fields | SplitOptions.model_fields
    source["task"] = FieldInfo.from_annotation(typing.Literal[tasks.NAMES])
    of_files = options_model(FileSource).model_fields
    source |= {name: of_files[name] for name in ("sha256", "archive_encoding")}
    # These are taken out before the builder's own options are checked.
    source |= dict.fromkeys(("like", "storage_options"), FieldInfo.from_annotation(typing.Any))
    pipeline = PipelineOptions.model_fields
    for group, fields in [
        (SourceKeywords, source),
        (PipelineKeywords, pipeline),
        (LoadKeywords, source | pipeline),
    ]:
        typed = {name: words_in(hint) for name, hint in typing.get_type_hints(group).items()}
        assert typed == {name: words_in(field.annotation) for name, field in fields.items()}
        assert not group.__required_keys__


@pytest.mark.parametrize(
    ("function", "group"),
    [
        (kerasrec.load, LoadKeywords),
        (kerasrec.builder, SourceKeywords),
        (kerasrec.Builder.as_dataset, PipelineKeywords),
    ],
)
def test_help_explains_each_option(function, group):
    assert typing.get_type_hints(function)["options"] == typing.Unpack[group]
    explained = re.findall(r"^ +(\w+): \S", pydoc.render_doc(function), re.M)
    assert set(explained) - {"source", "split"} == group.__optional_keys__
