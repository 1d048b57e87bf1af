"""The training loop, validation, SVMs and augmentation."""
