"""What is derived from a validated dataset before the model is fitted."""
