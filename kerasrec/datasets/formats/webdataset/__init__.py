"""WebDataset: tar files in which neighbouring members with one key are a sample."""
