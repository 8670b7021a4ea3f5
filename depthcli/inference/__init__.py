"""From a file or an array to a prediction, and from a prediction to files."""
