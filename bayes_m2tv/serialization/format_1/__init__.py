"""All code specific to format 1: it converts a file, and predicts from the parts that the model has dropped."""

# The import registers `ConvertedPosterior`'s implementations, also when a pickle imports only that class.
from bayes_m2tv.serialization.format_1 import prediction  # noqa: F401
