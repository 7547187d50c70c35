"""Tables of texts, images or boxes: CSV, JSON, Parquet, workbooks and data frames.

`delimited`, `json_table`, `parquet`, `sheet_table` and `frames` each make one kind of `Table`.
`table_files`, `sheets` and `table_parts` find a dataset's tables, `source` reads the same columns
from each, and `text_table`, `image_table` and `box_table` turn their rows into examples.
`labelled_table` finds the task of the first two. The other files tell what a column holds.
"""
