"""The forms in which predictions are written."""
