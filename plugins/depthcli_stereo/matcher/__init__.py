"""The `stereo` network: features, a volume of their matches, and two refinements."""
