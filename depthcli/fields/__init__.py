"""The things that a view can hold. Each type alone knows how its field is read, warped, cached and scored."""
