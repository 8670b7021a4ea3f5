"""Files: pictures, maps, cameras, video, point clouds and models."""
