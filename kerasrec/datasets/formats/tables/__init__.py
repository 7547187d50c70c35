"""CSV, JSON and Parquet tables of texts, images or boxes.

`delimited`, `json_table` and `parquet` each make a `Table` of one kind of file. `table_files` finds
a dataset's tables, `source` reads the same columns from each, and `text_table`, `image_table` and
`box_table` turn their rows into examples. `labelled_table` finds the task of the first two.
The other files tell what a column holds.
"""
