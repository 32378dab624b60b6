"""Device code: `@triton.jit` functions and the constants that describe their layouts."""
