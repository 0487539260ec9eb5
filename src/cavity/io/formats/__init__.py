"""A file or a folder for each format."""
