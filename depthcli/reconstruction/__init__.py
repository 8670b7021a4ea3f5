"""From a walk to one 3-D model: depth, matches, bundle adjustment, agreement across views, and fusion."""
