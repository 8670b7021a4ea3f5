"""Images and pages that show data, predictions and runs."""
