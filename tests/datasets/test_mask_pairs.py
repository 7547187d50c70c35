import pytest

import kerasrec
from kerasrec.core.paths import Listing
from kerasrec.core.signatures import IMAGE_SUFFIXES
from kerasrec.datasets.mask_pairs import masks_among
from tests.datasets.formats.class_trees import counts, expanded, image_tree, kinds, photo_tree

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")


def masks_in(root):
    listing = Listing(str(root))
    return masks_among(listing, listing.with_suffix(*IMAGE_SUFFIXES))


@pytest.mark.parametrize(
    ("photos", "masks"),
    [
        ("images/{1,2}.jpg", "masks/{1,2}.png"),
        ("{train,val}/imgs/1.jpg", "{train,val}/gt/1.jpg"),
        ("images/{train,val}/1.jpg", "annotations/{train,val}/1.png"),
        ("seg_{train,test}/images/1.jpg", "seg_{train,test}/masks/1.png"),
        ("mask_data/frames/1.jpg", "mask_data/labels/1.png"),
        ("JPEGImages/1.jpg", "Segmentation{Class,Object}/1.png"),
        ("images/pug_{1,2}.jpg", "annotations/trimaps/pug_{1,2}.png"),
        ("images/img_{1,2}.png", "masks/mask_{1,2}.png"),
        ("{train,val}/1.png", "{train,val}_labels/1.png"),
        ("train/{1,2}.jpg", "train_masks/{1,2}_mask.png"),
        ("leftImg8bit/ulm/u_1_leftImg8bit.png", "gtFine/ulm/u_1_gtFine_labelIds.png"),
        ("images/21_training.png", "1st_manual/21_manual1.png"),
        ("{a,b}/images/x.png", "{a,b}/masks/{p,q}.png"),
        ("{1,2}.jpg", "{1,2}_mask.png"),
        ("{1,2}_sat.jpg", "{1,2}_mask.png"),
        ("benign/b~({1,2}).png", "benign/b~(1)_mask{,_1}.png benign/b~(2)_mask.png"),
        ("{COVID,Normal}/images/1.png", "{COVID,Normal}/masks/1.png"),
        ("{mask,no_mask}/{1,2}.jpg", ""),
        ("{with_mask,without_mask,mask_worn_badly}/{1,2}.png", ""),
        ("{anna,bert}/1.jpg {anna,bert}/1_mask.jpg", ""),
        ("{bottle,label,segway}/{1,2}.png", ""),
        ("{color,segmented}/leaf/1.jpg", ""),
        ("seg_{train,test}/sea/1.jpg", ""),
    ],
)
def test_masks_and_their_look_alikes(tmp_path, photos, masks):
    assert masks_in(photo_tree(tmp_path, photos, masks)) == sorted(expanded(masks))


def test_drawings_of_masks_are_a_class(tmp_path):
    assert masks_in(image_tree(tmp_path, "hat/1.png mask/1.png")) == []


@pytest.mark.parametrize(("name", "count"), [("membrane", 30), ("roboflow", 40), ("voc", 2)])
def test_real_masks(real_data, name, count):
    assert len(masks_in(real_data / f"masks_{name}")) == count


@pytest.mark.parametrize(
    ("photos", "masks"),
    [("{a,b}/1.png", "{a,b}/1_mask.png"), ("{a,b}/images/1.png", "{a,b}/masks/1.png")],
)
def test_masks_in_class_folders_are_no_examples(tmp_path, photos, masks):
    builder = kerasrec.builder("image_folder", path=photo_tree(tmp_path, photos, masks))
    assert [each["id"] for each in builder.examples()] == expanded(photos)
    assert kinds(builder) == ["segmentation masks"]


def test_a_folder_of_masks_is_a_class_when_named(tmp_path):
    photo_tree(tmp_path, "images/1.jpg", "masks/1.png")
    builder = kerasrec.builder("image_folder", path=tmp_path, class_names=["images", "masks"])
    assert counts(builder) == {"train": {"images": 1, "masks": 1}}
