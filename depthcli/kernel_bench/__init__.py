"""Times the fused loss beside its baselines."""
