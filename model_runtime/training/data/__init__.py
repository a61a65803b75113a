"""Training data sets and augmentation."""
