"""One offline page on which to look at, and measure, a prediction or a scene."""
