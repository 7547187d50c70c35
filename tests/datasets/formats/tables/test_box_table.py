import pytest

import kerasrec
from kerasrec.core.errors import DataError, OptionError
from kerasrec.testing import check_builder
from tests.datasets.formats.tables.support import picture, places, reported, write

USUAL = (
    "filename,width,height,class,xmin,ymin,xmax,ymax\n"
    "a.png,40,30,cat,2,3,12,18\nb.png,40,30,dog,4,6,20,12\na.png,40,30,dog,10,15,30,30\n"
)
EXPECTED = [
    ("a.png", [[2, 3, 12, 18], [10, 15, 30, 30]], ["cat", "dog"]),
    ("b.png", [[4, 6, 20, 12]], ["dog"]),
]
LAYOUTS = {
    "usual": USUAL,
    "usual without a header": USUAL.partition("\n")[2],
    "keras-retinanet": "a.png,2,3,12,18,cat\na.png,10,15,30,30,dog\nb.png,4,6,20,12,dog\n",
    "Excel in Germany": "\ufeffImage;Label;Y Min;X Min;Y Max;X Max\r\n"
    "a.png;cat;3,0;2;18;12\r\na.png;dog;15;10,000;30;30\r\nb.png;dog;6;4;12;20\r\n",
    "makesense": "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,"
    "image_height\ncat,2,3,10,15,a.png,40,30\ndog,10,15,20,15,a.png,40,30\n"
    "dog,4,6,16,6,b.png,40,30\n",
    "centres": "image_id,class,cx,cy,w,h\n"
    "a,cat,7,10.5,10,15\na,dog,20,22.5,20,15\nb,dog,12,9,16,6\n",
}


@pytest.fixture
def table(tmp_path):
    picture(tmp_path / "a.png", 50)
    picture(tmp_path / "b.png", 150)
    return tmp_path / "boxes.csv"


def read(source, **options):
    builder = kerasrec.builder(source, **options)
    names = builder.info.class_names
    return [
        (each["id"], each["boxes"].round(3).tolist(), [names[n] for n in each["labels"]])
        for each in builder.examples()
    ]


def test_conformance(table):
    check_builder(kerasrec.builder(write(table, USUAL)))


@pytest.mark.filterwarnings("error::kerasrec.DataWarning")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(table, layout):
    assert read(write(table, LAYOUTS[layout])) == read(table.parent) == EXPECTED


def test_an_image_with_no_objects_and_a_table_with_no_classes(table):
    write(table, "file,x1,y1,x2,y2\nb.png,,,,\na.png,2,3,12,18\n")
    assert read(table) == [("b.png", [], []), ("a.png", [[2, 3, 12, 18]], ["object"])]


@pytest.mark.parametrize(
    ("content", "remedy", "options"),
    [
        (
            "file,label,xmin,ymin,xmax,ymax\na.png,cat,.05,.1,.3,.6\n",
            'box_format="rel_xyxy"',
            {"box_format": "rel_xyxy"},
        ),
        ('file,label,bbox\na.png,cat,"[2, 3, 10, 15]"\n', "box_format=", {"box_format": "xywh"}),
        (
            "file,label,a,b,c,d\na.png,cat,3,2,18,12\n",
            "box_columns=",
            {"box_columns": ["a", "b", "c", -1], "box_format": "yxyx"},
        ),
    ],
)
def test_a_format_that_does_not_show_must_be_named(table, content, remedy, options):
    with pytest.raises(OptionError, match=remedy):
        read("box_table", path=write(table, content))
    assert read("box_table", path=table, **options) == [("a.png", [[2, 3, 12, 18]], ["cat"])]


def test_bad_rows_are_reported_at_their_lines(table):
    bad = ["b.png,40,30,dog,4,six,20,12", "b.png,40,30,dog,5,5,5,9", "b.png,40,30,hot,dog,1,1,5,5"]
    write(table, USUAL + "\n".join([*bad, "gone.png,40,30,cat,1,1,5,5"]))
    with pytest.warns(kerasrec.DataWarning):
        assert read(table) == EXPECTED
        problems = kerasrec.builder(table).info.problems
    assert sorted((place, action) for place, _, action in places(problems)) == [
        *((f"boxes.csv:{line}", "box left out") for line in (5, 6, 7)),
        ("boxes.csv:8", "example left out"),
    ]


def test_split_folders_with_a_table_each(tmp_path):
    for shade, folder in enumerate(["train", "valid"]):
        picture(tmp_path / folder / "a.png", shade)
        picture(tmp_path / folder / "b.png", shade + 9)
        write(tmp_path / folder / "_annotations.csv", USUAL)
    examples = kerasrec.builder(tmp_path).examples("validation")
    assert [each["id"] for each in examples] == ["valid/a.png", "valid/b.png"]


@pytest.mark.filterwarnings("error::kerasrec.DataWarning")
def test_raccoon_table_agrees_with_its_records(real_data, tmp_path):
    import tensorflow as tf

    folder, corners = real_data / "tfod_raccoon/data", {}
    for record in tf.data.TFRecordDataset(str(folder / "test.record")).as_numpy_iterator():
        features = tf.train.Example.FromString(record).features.feature
        name = features["image/filename"].bytes_list.value[0].decode()
        write(tmp_path / name, features["image/encoded"].bytes_list.value[0])
        width = features["image/width"].int64_list.value[0]
        corners[name] = [
            round(x * width) for x in features["image/object/bbox/xmax"].float_list.value
        ]
    with pytest.raises(DataError, match="images="):
        read(folder / "test_labels.csv")
    found = read(folder / "test_labels.csv", images=tmp_path)
    assert {name: [box[2] for box in boxes] for name, boxes, _ in found} == corners
    assert (len(found), sum(len(boxes) for _, boxes, _ in found)) == (40, 44)


@pytest.mark.parametrize("row", ["a.png;cat;2.5;3;1,200;18", "a.png;cat;2,5;3;1.200;18"])
def test_a_mark_that_may_be_for_thousands_is_not_guessed(table, row):
    builder = kerasrec.builder(write(table, f"file;label;x1;y1;x2;y2\n{row}\n"))
    assert [each["labels"] for each in builder.generate("train")] == [[]]
    assert reported(builder) == [("boxes.csv:2", "box not a number", "box left out")]


@pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")
@pytest.mark.parametrize(
    ("column", "value", "box", "problems"),
    [
        ("rotation", "90", [15, 5, 25, 25], ["rotated box"] * 2),
        ("angle", "-1,5707963", [15, 5, 25, 25], ["rotated box"] * 2),
        ("angle", "0", [10, 10, 30, 20], []),
        ("angle", "front", [10, 10, 30, 20], []),
        ("confidence", "0,9", [10, 10, 30, 20], ["confidence column"]),
        ("Confidence", "1", [10, 10, 30, 20], []),
    ],
)
def test_rotations_and_confidences(table, column, value, box, problems):
    rows = "".join(f"{name}.png;cat;10;10;30;20;{value}\n" for name in "ab")
    write(table, f"file;label;x1;y1;x2;y2;{column}\n{rows}")
    assert read(table) == [("a.png", [box], ["cat"]), ("b.png", [box], ["cat"])]
    assert [each.kind for each in kerasrec.builder(table).info.problems] == problems


@pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")
def test_a_rotated_box_in_fractions(table):
    write(table, "file,width,height,x1,y1,x2,y2,angle,score\na.png,40,30,.25,.4,.75,.6,90,.5\n")
    assert read(table, box_format="rel_xyxy") == [("a.png", [[17, 5, 23, 25]], ["object"])]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("a.png;2,5;3;12,5;18;cat\n" * 2, {"header": False}),
        ("file;label;bbox\n" + "a.png;cat;2,5 3 12,5 18\n" * 2, {"box_format": "xyxy"}),
    ],
)
@pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")
def test_decimal_commas(table, content, options):
    assert read("box_table", path=write(table, content), **options)[0][1][0] == [2.5, 3, 12.5, 18]


def test_one_column_of_boxes_is_not_an_image_table(tmp_path):
    picture(tmp_path / "a.png", 9)
    write(tmp_path / "t.csv", 'file,label,bbox\na.png,cat,"[1, 2, 9, 8]"\n')
    assert kerasrec.builder(tmp_path, box_format="xyxy").info.task == "detection"
    write(tmp_path / "t.csv", "file,label,box\na.png,cat,A3\n")
    assert kerasrec.builder(tmp_path).info.task == "image_classification"
