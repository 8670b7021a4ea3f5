"""Files: images, maps, cameras, video, point clouds and models."""
