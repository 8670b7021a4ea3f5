"""Depth completion: measurements give a prediction its metres, and the prediction fills in between them."""
