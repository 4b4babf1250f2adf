"""Statistics over seeds. Nothing here reads a file or knows of a model."""
