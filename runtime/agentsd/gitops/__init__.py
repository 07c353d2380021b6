"""Following a remote: it moves the clone's live branch, and the pipeline does the rest."""
