"""Finding, installing and talking to the child process that runs the model."""
