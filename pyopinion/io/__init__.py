"""Files, tables, atomic writes and the model file."""
