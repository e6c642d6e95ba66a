"""File input and output: readers of tables and SVMlight, and atomic writes."""

from bayes_m2tv.data.files.svmlight import read_svmlight
from bayes_m2tv.data.files.tables import read_table

__all__ = ["read_svmlight", "read_table"]
