"""The command line and image files."""
