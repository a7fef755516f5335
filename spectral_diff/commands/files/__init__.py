"""Images, PSFs and tables on disk."""
