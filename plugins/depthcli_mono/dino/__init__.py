"""The `dino` model: a pretrained encoder, and a decoder that is trained."""
