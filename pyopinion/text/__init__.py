"""Text files, tables, tokens, vocabularies and word vectors."""
