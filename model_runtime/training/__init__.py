"""The training loop, its data and tasks, and model export."""
