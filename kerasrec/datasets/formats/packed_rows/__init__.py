"""What `huggingface` and `webdataset` share: rows whose cells may be images, objects or masks."""
