"""The sampler's moves. Each has `draw_variates`, in NumPy, and `apply_move`, a pure function of them and the state."""
