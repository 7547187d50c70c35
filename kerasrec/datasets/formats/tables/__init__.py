"""CSV, JSON and Parquet tables of texts, images or boxes.

`delimited`, `json_table` and `parquet` each make a `Table` of one kind of file. `source` finds a
dataset's tables, and `text_table`, `image_table` and `box_table` turn their rows into examples.
"""
