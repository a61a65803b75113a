"""The paper's ablations, and its local-to-scene cascade."""
