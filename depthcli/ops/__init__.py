"""The fused ops: their public functions, native kernels and plain-torch fallback."""
