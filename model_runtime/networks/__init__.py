"""The parts of HIMEC as PyTorch modules."""
