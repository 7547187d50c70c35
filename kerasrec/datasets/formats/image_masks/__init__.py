"""Images with a mask file each, as segmentation datasets keep them."""
