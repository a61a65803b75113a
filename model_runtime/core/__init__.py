"""Errors, options, schemas and file primitives that every other layer shares."""
