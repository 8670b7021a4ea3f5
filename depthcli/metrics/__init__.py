"""The measures of one frame, in numpy. docs/evaluation.md defines them."""
