"""Hugging Face's layouts, read with pyarrow alone.

`layout` finds the configs and splits of a folder, `arrow` makes tables of Arrow files and of
datasets in memory, and `class_names` reads the names of ids.
"""
