import json

import pytest

import kerasrec
from kerasrec.testing import check_builder
from tests.datasets.formats.painted import (
    BOX,
    OTHER_BOX,
    ids,
    kinds,
    paint,
    prepared,
    voc_object,
    voc_xml,
    write,
)


def devkit(root, names="abc", **lists):
    for name in names:
        paint(root / "JPEGImages" / f"{name}.jpg")
        write(root / "Annotations" / f"{name}.xml", voc_xml())
    for name, lines in lists.items():
        write(root / "ImageSets" / "Main" / f"{name}.txt", "\r\n".join(lines))
    return root


def beside(folder, name="a", xml=None, boxes=(BOX,)):
    paint(folder / f"{name}.jpg", boxes)
    return write(folder / f"{name}.xml", voc_xml() if xml is None else xml)


def letters(builder):
    return {split: "".join(each[-5] for each in own) for split, own in ids(builder).items()}


def test_bccd(real_data):
    facts = json.loads((real_data / "facts.json").read_text())["voc_bccd"]
    with pytest.warns(kerasrec.DataWarning, match="2 x zero-area box"):
        info = kerasrec.builder(real_data / "voc_bccd").info
    assert [split.num_examples for split in info.splits.values()] == [205, 87, 72]
    assert sum(split.statistics["num_boxes"] for split in info.splits.values()) == 4886
    assert info.splits["test"].class_counts == facts["splits"]["test"]["boxes_per_class"]
    assert len(info.problems) == 2


def test_conformance(tmp_path):
    check_builder(devkit(tmp_path, train="ab", val="c"))


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        (
            {"train": "a", "val": "b", "trainval": "ab", "test": "c", "cat_val": ["b  1"]},
            {"train": "a", "validation": "b", "test": "c"},
        ),
        ({"trainval": "ab", "test": "c"}, {"train": "ab", "test": "c"}),
        ({"trainval": "abc", "val": "b"}, {"train": "ac", "validation": "b"}),
        (
            {"cat_train": ["a  1", "b -1"], "train_train": ["a -1", "b  0"], "cat_val": ["c 1"]},
            {"train": "ab", "validation": "c"},
        ),
        ({"default": "cab"}, {"train": "cab"}),
        ({"Train": "aba", "night": "c", "all": "abc"}, {"train": "ab", "night": "c"}),
        ({"train": ["a.jpg", r"C:\x\b.jpg", "images/c.jpg Annotations/c.xml"]}, {"train": "abc"}),
        ({}, {"train": "abc"}),
    ],
)
def test_lists(tmp_path, lists, expected):
    builder = prepared(devkit(tmp_path, **lists))
    assert letters(builder) == expected
    assert kinds(builder) == []


def test_each_way_to_name_a_devkit(tmp_path):
    root = devkit(tmp_path / "VOCdevkit" / "VOC2012", train="ab", val="c")
    paint(root / "SegmentationClass" / "a.png", [])
    for path in (tmp_path, root.parent, root, root / "Annotations"):
        builder = prepared(path)
        assert (letters(builder), kinds(builder)) == ({"train": "ab", "validation": "c"}, [])
    assert ids(prepared(root / "ImageSets/Main/val.txt")) == {"train": ["JPEGImages/c.jpg"]}
    assert ids(prepared(root / "Annotations/b.xml")) == {"train": ["JPEGImages/b.jpg"]}


def test_years_are_joined_and_keep_their_own_images(tmp_path):
    devkit(tmp_path / "VOC2007", "ab", train="a", test="b")
    devkit(tmp_path / "VOC2012", "a", train="a", test="xy")
    builder = prepared(tmp_path)
    assert ids(builder) == {
        "train": ["VOC2007/JPEGImages/a.jpg", "VOC2012/JPEGImages/a.jpg"],
        "test": ["VOC2007/JPEGImages/b.jpg"],
    }
    assert kinds(builder) == [("split without annotations", "kept")]


@pytest.mark.parametrize(
    ("image", "xml"),
    [("{}", "{}"), ("{}/images", "{}/annotations"), ("images/{}", "xmls/{}"), ("x_{}", "x_{}")],
)
def test_split_folders_with_the_same_file_names(tmp_path, image, xml):
    for split, box in (("train", BOX), ("valid", OTHER_BOX)):
        paint(tmp_path / image.format(split) / "1.jpg", [box])
        write(tmp_path / xml.format(split) / "1.xml", voc_xml(voc_object(box)))
    assert ids(prepared(tmp_path)) == {
        "train": [f"{image.format('train')}/1.jpg"],
        "validation": [f"{image.format('valid')}/1.jpg"],
    }
    assert len(ids(prepared(tmp_path / xml.format("valid")))["train"]) == 1


def test_cvat_gives_the_order_of_classes(tmp_path):
    header = "# label:color_rgb:parts:actions\n"
    write(tmp_path / "labelmap.txt", f"{header}background:0,0,0::\ndog:1,2,3::\ncat:4,5,6::\n")
    builder = prepared(devkit(tmp_path, ["day 1/a"], default=["day 1/a"]))
    assert builder.info.class_names == ["dog", "cat"]
    assert ids(builder) == {"train": ["JPEGImages/day 1/a.jpg"]}


def test_the_image_is_found_by_the_file_s_name_and_then_by_filename(tmp_path):
    beside(tmp_path, "a", voc_xml(filename="b.jpg"))
    beside(tmp_path, "b", voc_xml(voc_object(OTHER_BOX), filename="a.jpg"), [OTHER_BOX])
    paint(tmp_path / "Café.JPG")
    write(tmp_path / "c.xml", voc_xml(filename=r"D:\photos\café"))
    assert ids(prepared(tmp_path)) == {"train": ["a.jpg", "b.jpg", "Café.JPG"]}


def test_an_annotation_never_borrows_the_image_of_another(tmp_path):
    beside(tmp_path / "monday")
    write(tmp_path / "tuesday" / "a.xml", voc_xml(filename="a.jpg"))
    write(tmp_path / "monday" / "b.xml", voc_xml(filename="a.jpg"))
    builder = prepared(tmp_path)
    assert ids(builder) == {"train": ["monday/a.jpg"]}
    assert kinds(builder) == [("missing image", "example left out")] * 2


def test_what_is_not_read_is_reported(tmp_path):
    paint(devkit(tmp_path, train="abz") / "JPEGImages" / "d.jpg")
    problems = {each.kind: each for each in prepared(tmp_path).info.problems}
    assert problems["missing annotation"].where.endswith("train.txt:3")
    assert "'c.xml'" in problems["in no split"].message
    assert "'d.jpg'" in problems["image without annotation"].message


def test_images_option(tmp_path):
    write(tmp_path / "one" / "a.xml", voc_xml())
    paint(tmp_path / "two" / "a.jpg")
    with pytest.raises(kerasrec.KerasrecError, match="images="):
        prepared(tmp_path / "one")
    assert ids(prepared(tmp_path / "one", images=tmp_path / "two")) == {"train": ["two/a.jpg"]}


def test_parts_flags_and_decimals(tmp_path):
    part = voc_object((1, 2, 3, 4), "hand").replace("object>", "part>")
    person = voc_object(BOX, " person\n", f"{part}<difficult>1</difficult>")
    dog = voc_object((56.25, 40, 88, 56), "dog", "<truncated>true</truncated>")
    beside(tmp_path, xml=voc_xml(person + dog))
    builder = prepared(tmp_path)
    [example] = builder.examples()
    assert builder.info.class_names == ["dog", "person"]
    assert example["boxes"].tolist() == [list(BOX), [56.25, 40, 88, 56]]
    fields = [example[key].tolist() for key in ("labels", "difficult", "truncated")]
    assert fields == [[1, 0], [1, 0], [0, 1]]


def test_one_based(tmp_path):
    beside(tmp_path, xml=voc_xml(voc_object((9, 17, 40, 32))))
    assert next(prepared(tmp_path).examples())["boxes"].tolist() == [[9, 17, 40, 32]]
    assert ids(prepared(tmp_path, one_based=True)) == {"train": ["a.jpg"]}


@pytest.mark.parametrize(
    "saved",
    [
        voc_xml().encode("utf-8-sig"),
        voc_xml().encode("utf-16"),
        "\n<?xml version='1.0'?>" + voc_xml(),
        voc_xml().replace("<annotation>", "<annotation xmlns='urn:voc' verified='yes'>"),
    ],
)
def test_ways_to_save_xml(tmp_path, saved):
    beside(tmp_path, xml=saved)
    assert ids(prepared(tmp_path)) == {"train": ["a.jpg"]}


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        (voc_xml()[:-20], "not well-formed XML .*line 1"),
        ("", "not well-formed"),
        ('<!DOCTYPE a [<!ENTITY b "c">]>' + voc_xml(voc_object(name="&b;")), "entities"),
        ("<annotations><image/></annotations>", "Export it as Pascal VOC"),
        (voc_xml(voc_object(("8px", 16, 40, 32))), "object 1: <bndbox><xmin> is '8px'"),
        (voc_xml(voc_object(("1,234", 16, 40, 32)), size=(2000, 64)), "Write 1234 or 1.234"),
        ('<?xml version="1.0" encoding="klingon"?>' + voc_xml(), "cannot be read as klingon"),
        (voc_xml("<object><name>cat</name></object>"), "<xmin> is missing"),
    ],
)
def test_a_bad_file_is_named(tmp_path, xml, cause):
    beside(tmp_path)
    beside(tmp_path, "b", xml)
    with pytest.raises(kerasrec.KerasrecError, match=rf"b\.xml.*{cause}"):
        prepared(tmp_path, on_error="raise")


def test_only_its_own_files_rebuild_it(tmp_path):
    first = prepared(devkit(tmp_path, train="ab", val="c")).info.path
    write(tmp_path / "model.keras", "weights")
    assert prepared(tmp_path).info.path == first
    write(tmp_path / "ImageSets/Main/train.txt", "b")
    assert letters(prepared(tmp_path))["train"] == "b"
    write(tmp_path / "Annotations/b.xml", voc_xml(voc_object(name="horse")))
    assert "horse" in prepared(tmp_path).info.class_names


def test_drawn_copies_of_the_images_are_not_used(tmp_path):
    paint(devkit(tmp_path, "a") / "previews" / "a.jpg", [OTHER_BOX])
    assert ids(prepared(tmp_path)) == {"train": ["JPEGImages/a.jpg"]}


@pytest.mark.parametrize("tag", ["Object", "item"])
def test_a_box_under_another_tag_does_not_make_its_image_background(tmp_path, tag):
    beside(tmp_path)
    beside(tmp_path, "b", voc_xml().replace("object>", f"{tag}>"))
    builder = prepared(tmp_path)
    assert (letters(builder), kinds(builder)) == ({"train": "a"}, [("bad XML", "example left out")])


@pytest.mark.parametrize(
    ("declared", "written", "name"),
    [
        ("GB2312", "gb2312", "猫"),
        ("gb2312", "gbk", "貓镕"),
        ("Shift_JIS", "cp932", "ねこ①"),
        ("EUC-KR", "cp949", "똠"),
        ("Big5", "big5", "貓"),
        ("windows-1252", "cp1252", "bœuf"),
        ("utf_8", "utf-8", "猫"),
        ("latin_1", "latin-1", "café"),
        ("UTF-16", "utf-16", "猫"),
        ("UTF-16BE", "utf-16-be", "猫"),
        ("utf-16", "utf-8", "猫"),
        ("utf-8", "utf-16", "猫"),
        ("gb2312", "utf-8-sig", "猫"),
        ("gb2312", "utf-8", "汽车"),
        ("gb2312", "gb2312", "猫"),
    ],
)
def test_xml_is_read_in_the_encoding_that_it_declares(tmp_path, declared, written, name):
    xml = f'<?xml version="1.0" encoding="{declared}"?>{voc_xml(voc_object(name=name))}'
    beside(tmp_path, xml=xml.encode(written))
    assert prepared(tmp_path).info.class_names == [name]


def test_a_comment_does_not_cut_a_value_short(tmp_path):
    beside(tmp_path, xml=voc_xml(voc_object(name="traffic<!-- checked --> light")))
    assert prepared(tmp_path).info.class_names == ["traffic light"]


@pytest.mark.parametrize("doctype", ['[<!ENTITY b SYSTEM "{text}">]', 'SYSTEM "{dtd}"'])
def test_no_entity_is_taken_from_another_file(tmp_path, doctype):
    text, dtd = write(tmp_path / "b.txt", "dog"), write(tmp_path / "b.dtd", '<!ENTITY b "dog">')
    start = f"<!DOCTYPE annotation {doctype.format(text=text, dtd=dtd)}>"
    beside(tmp_path / "data")
    beside(tmp_path / "data", "b", start + voc_xml(voc_object(name="hot &b;")))
    builder = prepared(tmp_path / "data")
    assert builder.info.class_names == ["cat"]
    assert kinds(builder) == [("bad XML", "example left out")]


def test_decimal_commas(tmp_path):
    beside(tmp_path, xml=voc_xml(voc_object(("8,5", "16,125", "40,0", 32)), size=("96,0", 64)))
    builder = prepared(tmp_path)
    assert next(builder.examples())["boxes"].tolist() == [[8.5, 16.125, 40, 32]]
    assert kinds(builder) == []


def test_a_path_outside_the_dataset_is_never_followed(tmp_path):
    paint(tmp_path / "private/b.jpg", [])
    xml = voc_xml().replace("<size>", f"<path>{tmp_path}/private/b.jpg</path><size>")
    write(beside(tmp_path / "set", xml=xml).with_name("b.xml"), xml)
    builder = prepared(tmp_path / "set")
    [problem] = builder.info.problems
    assert ids(builder) == {"train": ["a.jpg"]}
    assert (problem.where[-5:], "outside the dataset" in problem.message) == ("b.xml", True)


def test_label_maps_in_other_orders_are_joined_by_name(tmp_path):
    for folder, names in (("a", ["dog", "cat"]), ("b", ["owl", "cat", "dog"])):
        lines = "".join(f"{name}:1,2,3::\n" for name in names)
        write(devkit(tmp_path / folder, "a") / "labelmap.txt", f"# label:color_rgb:parts\n{lines}")
    info = prepared([tmp_path / "a", tmp_path / "b"]).info
    assert list(info.splits["train"].class_counts.items()) == [("dog", 0), ("cat", 2), ("owl", 0)]


def test_the_devkit_s_other_tasks_are_passed_over(tmp_path):
    devkit(tmp_path, train="ab", val="c", cat_train=["a 1", "b -1"])
    for task in ("Segmentation", "Layout", "Action"):
        write(tmp_path / "ImageSets" / task / "train.txt", "a 1\nb 1")
    for folder in ("SegmentationClass", "SegmentationObject"):
        paint(tmp_path / folder / "a.png")
    builder = prepared(tmp_path)
    assert (letters(builder), kinds(builder)) == ({"train": "ab", "validation": "c"}, [])
