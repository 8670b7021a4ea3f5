"""What plugins provide, and how they are found. Finding them imports neither torch nor numpy."""
