"""The variational engine, in NumPyro."""
