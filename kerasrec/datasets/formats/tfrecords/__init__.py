"""Other people's TFRecords, with the schema and the task inferred."""
