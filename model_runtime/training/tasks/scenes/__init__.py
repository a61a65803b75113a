"""Training of the scene captioner."""
