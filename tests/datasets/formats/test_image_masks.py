import json

import numpy as np
import pytest

import kerasrec
from kerasrec import KerasrecError
from kerasrec.datasets.formats.image_masks import class_files
from tests.datasets.formats.class_trees import encoded, expanded, kinds, offered, photo_tree, write
from tests.datasets.formats.painted import voc_xml

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")


def tree(root, photos, masks):
    """The nth mask has n + 1 rows of class 1, so that a wrong pair shows."""
    rows = np.arange(24)[:, None].repeat(24, 1)
    contents = {name: encoded(np.uint8(rows <= n)) for n, name in enumerate(expanded(masks))}
    return write(photo_tree(root, photos), contents)


def pairs(builder):
    """By split, the number of each image's mask."""
    return {
        split: {each["id"]: int(each["mask"][:, 0].sum()) - 1 for each in builder.examples(split)}
        for split in builder.info.splits
    }


def ids(builder):
    return {split: sorted(own) for split, own in pairs(builder).items()}


@pytest.mark.parametrize(
    ("photos", "masks", "splits"),
    [
        ("images/{1,10,2}.jpg", "masks/{1,10,2}.png", "train"),
        ("Imgs/{A,b}.JPG", "GT/{a,B}.PNG", "train"),
        ("{train,val}/images/1.jpg", "{train,val}/labels/1.png", "train validation"),
        ("img_dir/{train,valid}/1.jpg", "ann_dir/{train,val}/1.png", "train validation"),
        ("{train,test}_images/1.jpg", "{train,test}_masks/1.png", "train test"),
        ("{train,val}/1.png", "{train,val}annot/1.png", "train validation"),
        ("{train,val}/{a,b}.png", "{train,val}_labels/{a,b}_L.png", "train validation"),
        ("images/{ulm,bonn}/1.jpg", "annotations/{ulm,bonn}/1.png", "train"),
        ("{1/2,2/1}/images/a.png", "{1/2,2/1}/masks/a.png", "train"),
        ("images/{ulm/1,bonn/2}.jpg", "masks/{1,2}.png", "train"),
        ("images/pug_{1,2}.jpg", "annotations/trimaps/pug_{1,2}.png", "train"),
        ("images/img_{1,2}.png", "masks/mask_{1,2}.png", "train"),
        ("images/{1,2}.jpg", "masks/{1,2}.jpg.png", "train"),
        ("seg_{train,val}/1.jpg", "seg_{train,val}/1_mask.png", "train validation"),
        ("StillsRaw/{a,b}.png", "LabeledApproved/{a,b}_L.png", "train"),
        ("x_{train,val}/1.png", "y_{train,val}/1.png", "train validation"),
        ("{1,2}_sat.jpg", "{1,2}_mask.png", "train"),
        ("case_{1,2}/{a,a_2}.png", "case_{1,2}/{a,a_2}_seg.png", "train"),
        ("seg_{train,test}/images/1.jpg", "seg_{train,test}/masks/1.png", "train test"),
        ("training/images/2{1,2}_training.png", "training/1st_manual/2{1,2}_manual1.png", "train"),
        ("Training_Input/I_{1,2}.jpg", "Training_GroundTruth/I_{1,2}_segmentation.png", "train"),
        (
            "leftImg8bit/{train/ulm/u,val/bonn/b}_1_leftImg8bit.png",
            "gtFine/{train/ulm/u,val/bonn/b}_1_gtFine_labelIds.png "
            "gtFine/{train/ulm/u,val/bonn/b}_1_gtFine_{color,instanceIds}.png",
            "train validation",
        ),
        ("JPEGImages/{1,2}.jpg", "Segmentation{Class,Object}/{1,2}.png", "train"),
    ],
)
def test_each_image_gets_its_own_mask(tmp_path, photos, masks, splits):
    builder = kerasrec.builder(tree(tmp_path, photos, masks), on_error="raise")
    found = pairs(builder)
    assert (builder.name, [*found], kinds(builder)) == ("image_masks", splits.split(), [])
    every = {name: number for own in found.values() for name, number in own.items()}
    assert every == {name: number for number, name in enumerate(expanded(photos))}
    assert "unexplained" not in builder.info.how_read[-1]


def test_files_without_a_partner_are_named(tmp_path):
    masks = "masks/{a,b,c}/1.png masks/a/{2,3,4,4_mask}.png"
    tree(tmp_path, "images/{a,b}/1.jpg images/a/{2,3,4,5}.jpg", masks)
    builder = kerasrec.builder(tmp_path, on_error="skip")
    assert {p.where[len(str(tmp_path)) :]: p.kind for p in builder.info.problems} == {
        "/images/a/4.jpg": "several masks",
        "/images/a/5.jpg": "missing mask",
        "/masks/c/1.png": "missing image",
    }
    assert len(ids(builder)["train"]) == 4
    with pytest.raises(KerasrecError, match="several masks"):
        kerasrec.builder(tmp_path, on_error="raise").prepare()


def test_a_split_without_masks_is_said(tmp_path):
    tree(tmp_path, "train/1.jpg test/{1,2,3,4,5}.jpg", "train_masks/1_mask.png")
    write(tmp_path, {"train_masks.csv": "img,rle_mask\n1.jpg,1 2\n"})
    builder = kerasrec.builder(tmp_path)
    assert (ids(builder), kinds(builder)) == ({"train": ["train/1.jpg"]}, ["split without masks"])


@pytest.mark.parametrize(
    "masks", ["{left,right}Mask/{1,2}.png", "gt/{1,2}_{labelIds,labelTrainIds}.png"]
)
def test_two_sets_of_masks_are_asked_about(tmp_path, masks):
    one, other = (pairs(b)["train"] for b in offered(tree(tmp_path, "images/{1,2}.jpg", masks)))
    assert [*one] == [*other] == ["images/1.jpg", "images/2.jpg"]
    assert sorted([*one.values(), *other.values()]) == [0, 1, 2, 3]


def test_masks_of_objects_are_not_taken_for_classes(tmp_path):
    (asked,) = offered(tree(tmp_path, "JPEGImages/1.jpg", "SegmentationObject/1.png"))
    assert ids(asked) == {"train": ["JPEGImages/1.jpg"]}


def test_class_folders_with_masks_allow_two_tasks(tmp_path):
    tree(tmp_path, "{benign,malignant}/1.png", "{benign,malignant}/1_mask.png")
    assert [each.info.task for each in offered(tmp_path)] == [
        "image_classification",
        "segmentation",
    ]
    assert kerasrec.builder(tmp_path, task="segmentation").name == "image_masks"
    assert kerasrec.builder(tmp_path, task="classification").name == "image_folder"


def test_outlines_rival_masks_and_boxes_do_not(tmp_path):
    write(tree(tmp_path, "images/1.jpg", "masks/1.png"), {"labels/1.txt": "0 .5 .5 .2 .2"})
    assert kerasrec.builder(tmp_path).name == "yolo"
    assert ids(kerasrec.builder(tmp_path, task="segmentation")) == {"train": ["images/1.jpg"]}
    write(tmp_path, {"labels/1.txt": "0 .1 .1 .9 .1 .5 .9"})
    assert [each.name for each in offered(tmp_path, task="segmentation")] == ["image_masks", "yolo"]


def test_a_table_about_something_else_does_not_hide_the_masks(tmp_path):
    tree(tmp_path, "train/a_{1,2}.jpg", "train_masks/a_{1,2}_mask.png")
    runs = "img,rle_mask\na_1.jpg,1 3\na_2.jpg,1 4"
    write(tmp_path, {"train_masks.csv": runs, "metadata.csv": "id,year,make\na,2014,Acura"})
    assert pairs(kerasrec.builder(tmp_path)) == {"train": {"train/a_1.jpg": 0, "train/a_2.jpg": 1}}


@pytest.mark.parametrize(("folder", "options"), [("masks", {}), ("y", {"masks": "y"})])
def test_masks_may_be_numpy_files(tmp_path, folder, options):
    (photo_tree(tmp_path, "images/{0,1}.jpg") / folder).mkdir()
    for number in range(2):
        np.save(tmp_path / folder / f"{number}.npy", np.indices((24, 24))[0] <= number)
    builder = kerasrec.builder(tmp_path, **options)
    assert (pairs(builder), kinds(builder)) == (
        {"train": {"images/0.jpg": 0, "images/1.jpg": 1}},
        [],
    )


def test_folders_of_any_name_can_be_given(tmp_path):
    root = tree(tmp_path / "data", "x/{1,2}.jpg", "y/{1,2}.png")
    write(tmp_path, {"a.yaml": "builder: image_masks\nimages: [data/x]\nmasks: data/y\n"})
    for builder in (
        kerasrec.builder(root, masks="y"),
        kerasrec.builder("image_masks", images=root / "x", masks=root / "y"),
        kerasrec.builder(tmp_path / "a.yaml"),
    ):
        assert pairs(builder) == {"train": {"x/1.jpg": 0, "x/2.jpg": 1}}
    with pytest.raises(KerasrecError, match="masks='FOLDER'"):
        kerasrec.builder(root, task="segmentation")


@pytest.mark.parametrize(
    "lists",
    [
        {"splits/train.txt": "a\nb\n", "splits/val.txt": "c\n"},
        {"val_list.txt": "images\\c.jpg masks\\c.png\r\n"},
        {"annotations/trainval.txt": "a 1 1 1\nb 2 1 1\nc 1 1 1", "annotations/val.txt": "c 1 1 1"},
        {"train.csv": "image;mask\na.jpg;a.png\nb.jpg;b.png", "valid.csv": "image\nc.jpg\n"},
        {"split.csv": "My split\n\nimage;split;\na;Train;\nb;train.;\nc;val;\n"},
        {"metadata.csv": "n,split,mask_path\n1,train,a.png\n2,train,b.png\n3,valid,c.png\n"},
    ],
)
def test_split_lists_are_followed(tmp_path, lists):
    builder = kerasrec.builder(
        write(tree(tmp_path, "images/{a,b,c}.jpg", "masks/{a,b,c}.png"), lists)
    )
    expected = {"train": ["images/a.jpg", "images/b.jpg"], "validation": ["images/c.jpg"]}
    assert (ids(builder), kinds(builder)) == (expected, [])


def test_a_table_of_splits_may_say_more_of_the_images(tmp_path):
    tree(tmp_path, "images/{a,b}.jpg", "masks/{a,b}.png")
    write(tmp_path, {"meta.csv": "image,scanner,split\na.jpg,x,val\nb.jpg,y,train"})
    builder = kerasrec.builder(tmp_path, task="segmentation")
    assert ids(builder) == {"train": ["images/b.jpg"], "validation": ["images/a.jpg"]}
    assert kinds(builder) == []


def test_an_odd_word_in_a_table_of_splits_is_reported(tmp_path):
    tree(tmp_path, "images/{a,b}.jpg", "masks/{a,b}.png")
    write(tmp_path, {"splits.csv": "image,split\na.jpg,trian\nb.jpg,train"})
    builder = kerasrec.builder(tmp_path)
    assert ids(builder) == {"train": ["images/b.jpg"], "trian": ["images/a.jpg"]}
    assert kinds(builder) == ["unusual split"]


def test_folds_are_asked_about(tmp_path):
    tree(tmp_path, "images/{a,b}.jpg", "masks/{a,b}.png")
    write(
        tmp_path, {"f1/train.txt": "a", "f1/val.txt": "b", "f2/train.txt": "b", "f2/val.txt": "a"}
    )
    assert [ids(each)["train"] for each in offered(tmp_path)] == [
        ["images/a.jpg"],
        ["images/b.jpg"],
    ]


def test_voc_gives_boxes_unless_masks_are_asked_for(tmp_path):
    names = [f"2008_00000{n}" for n in range(4)]
    tree(tmp_path, "JPEGImages/2008_00000{0,1,2,3}.jpg", "SegmentationClass/2008_00000{0,1}.png")
    lists = {"train": names[0], "val": names[1], "trainval": "\n".join(names[:2]), "test": names[3]}
    write(tmp_path, {f"ImageSets/Segmentation/{split}.txt": own for split, own in lists.items()})
    assert kerasrec.builder("pascal_voc", path=tmp_path).info.task == "segmentation"
    write(tmp_path, {f"Annotations/{name}.xml": voc_xml(filename=f"{name}.jpg") for name in names})
    write(tmp_path, {"ImageSets/Main/train.txt": "\n".join(names)})
    assert kerasrec.builder(tmp_path).name == "pascal_voc"
    train, validation = ([f"JPEGImages/{name}.jpg"] for name in names[:2])
    for builder in (
        kerasrec.builder(tmp_path, task="segmentation"),
        kerasrec.builder("pascal_voc", path=tmp_path, task="segmentation"),
    ):
        assert ids(builder) == {"train": train, "validation": validation}
        assert (builder.info.class_names[15], len(builder.info.class_names)) == ("person", 21)
        assert "split without masks" in kinds(builder)
        assert not {"unexplained files", "in no split", "missing mask"} & {*kinds(builder)}
    one_list = kerasrec.builder(tmp_path / "ImageSets/Segmentation/val.txt", task="segmentation")
    assert ids(one_list) == {"train": validation}


NAMES, COLOURS = ["ground", "red car"], {0: (9, 9, 9), 1: (200, 0, 16)}


@pytest.mark.parametrize(
    ("name", "content", "colours"),
    [
        ("classes.txt", "ground\n\nred car\n", {}),
        ("class_names.txt", "__ignore__\nground\nred car", {}),
        ("labels.txt", "1: red car\n0: ground\n255: void", {}),
        ("labels.txt", "ground 0\nred car 1", {}),
        ("_classes.csv", "Pixel Value, Class\n0, ground\n1, red car", {}),
        ("classes.csv", "Classes\n\n,name\n0,ground\n,\n1,red car", {}),
        ("class_dict.csv", "name;r;g;b\nground;9;9;9\nred car;200;0;16", COLOURS),
        ("class_dict.csv", "name,r,g,b\nground,9,9,9\nred car,200,0,16\nTotal,209,9,25", COLOURS),
        ("objectInfo150.txt", "Idx\tRatio\tName\n0\t0.5\tground\n1\t0.5\tred car", {}),
        ("class_dict.csv", 'class,color\nground,"(9, 9, 9)"\nred car,#C80010', COLOURS),
        ("labelmap.txt", "# label:color_rgb:parts:actions\nground:9,9,9::\nred car:200,0,16:a:",
         COLOURS),
        ("label_colors.txt", "9 9 9\tground\n200 0 16\t\tred car", COLOURS),
        ("id2label.json", {"1": "red car", "0": "ground"}, {}),
        ("label2id.json", {"red car": 1, "ground": 0}, {}),
        ("classes.json", NAMES, {}),
        ("colors.json", {"ground": [9, 9, 9], "red car": "#c80010"}, COLOURS),
        ("classes.json", [{"title": n, "color": COLOURS[i]} for i, n in enumerate(NAMES)], COLOURS),
        ("classes.yaml", "names:\n  0: ground\n  1: red car", {}),
        ("classes.csv", "id,name\n0,ground\n255,red car", {0: (0, 0, 0), 1: (255, 255, 255)}),
    ],
)  # fmt: skip
def test_files_of_classes(tmp_path, name, content, colours):
    write(tmp_path, {name: content if isinstance(content, str) else json.dumps(content)})
    assert class_files.holds_classes(str(tmp_path / name))
    assert class_files.read(str(tmp_path / name)) == (NAMES, colours)


def test_numbers_in_names_and_gaps_in_ids(tmp_path):
    write(tmp_path, {"a.txt": "zone 1\nzone 2\n", "b.txt": "1 cat\n3 dog\n"})
    assert class_files.read(str(tmp_path / "a.txt")).names == ["zone 1", "zone 2"]
    assert class_files.read(str(tmp_path / "b.txt")).names == ["background", "cat", "2", "dog"]


def test_colours_follow_the_table_and_classes_are_chosen_by_name(tmp_path):
    mask = np.full((24, 24, 3), COLOURS[1], np.uint8)
    mask[:4] = COLOURS[0]
    table = "name,r,g,b\nred car,200,0,16\nground,9,9,9\n"
    write(
        photo_tree(tmp_path, "images/1.jpg"),
        {"masks/1.png": encoded(mask), "class_dict.csv": table},
    )
    for options, names in [
        ({}, NAMES[::-1]),
        ({"class_names": NAMES}, NAMES),
        ({"colors": {"ground": COLOURS[0], "car": COLOURS[1]}}, ["ground", "car"]),
    ]:
        builder = kerasrec.builder(tmp_path, **options)
        assert builder.info.class_names == names
        assert names[next(builder.examples())["mask"][0, 0]] == "ground"


def test_a_faulty_file_of_classes_is_an_error_that_class_names_mends(tmp_path):
    tree(tmp_path, "{train,val}/1.jpg", "{train,val}/1_mask.png")
    write(
        tmp_path,
        {"train/_classes.csv": "id,name\n0,a\n1,b", "val/_classes.csv": "id,name\n0,b\n1,a"},
    )
    with pytest.raises(KerasrecError, match="different classes"):
        kerasrec.builder(tmp_path).prepare()
    write(tmp_path, {"val/_classes.csv": "name,r,g,b\na,0,0,0\nb,0,300,0"})
    with pytest.raises(KerasrecError, match=r"_classes.csv:3: 'b' with '0 300 0'"):
        kerasrec.builder(tmp_path).prepare()
    assert kerasrec.builder(tmp_path, class_names=["a", "b"]).info.class_names == ["a", "b"]


@pytest.mark.parametrize("name", ["masks_membrane", "masks_voc", "masks_roboflow"])
def test_real_data(real_data, name):
    facts = json.loads((real_data / "facts.json").read_text())[name]
    info = kerasrec.builder(real_data / name).info
    splits = facts.get("splits", {"train": facts})
    assert len(info.splits) == len(splits)
    for split, true in splits.items():
        found = info.splits[split.replace("valid", "validation")]
        pixels = true.get("pixels_per_class") or true["pixels_per_value"]
        assert found.num_examples == true["pairs"]
        assert {key: count for key, count in found.class_counts.items() if count} == {
            key: count for key, count in pixels.items() if key != "void"
        }
    assert info.class_names == facts.get("classes", ["0", "255"])
