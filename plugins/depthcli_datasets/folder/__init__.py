"""A user's own data, paired by name in sibling folders or by a CSV list."""
