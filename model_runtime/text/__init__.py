"""Tokenization, parsing, templates and decoding constraints of English captions."""
