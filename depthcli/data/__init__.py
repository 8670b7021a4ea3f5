"""From a dataset's frames to augmented batches."""
