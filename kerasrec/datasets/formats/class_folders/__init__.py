"""Images or texts, one file an example, in one folder for each class."""
