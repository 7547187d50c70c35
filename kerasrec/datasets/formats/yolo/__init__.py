"""YOLO: one text file of normalised boxes for each image."""
