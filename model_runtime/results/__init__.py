"""Result files: their schema and metadata, crash-safe writing, resume, and reading."""
