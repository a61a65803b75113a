"""Fine-tuning of a change model on reviewed tiles."""
