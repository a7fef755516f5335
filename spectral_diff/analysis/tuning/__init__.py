"""Searching for the settings with the least exact error."""
