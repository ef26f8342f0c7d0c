"""Corpus formats, one a file."""
