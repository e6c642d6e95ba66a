"""An ordinal model indexes its classes by rank, whereas scikit-learn's scorers assume `np.unique`'s order."""

from dataclasses import replace

import numpy as np

from bayes_m2tv.data.dataset import Dataset
from bayes_m2tv.data.schema import Schema
from bayes_m2tv.data.spelling import format_values, get_sort_key, parse_number


def compute_class_order(schema: Schema) -> list[int]:
    """The index in `schema.classes` of each of `classes_`."""
    classes = schema.classes or ()
    if not schema.ordered:
        return list(range(len(classes)))
    keys = classes if all(isinstance(label, str) for label in classes) else tuple(map(get_sort_key, classes))
    return sorted(range(len(keys)), key=keys.__getitem__)


def rank_classes(schema: Schema, dataset: Dataset) -> tuple[Schema, Dataset]:
    """For family="ordinal": classes that have no declared order are ranked by value, so that "5" precedes "10"."""
    classes = schema.classes or ()
    if schema.ordered or len(classes) <= 2:
        return schema, dataset
    if non_numeric_labels := [label for label in classes if isinstance(label, str) and parse_number(label) is None]:
        raise ValueError(
            f"family='ordinal' needs classes with an order; got {format_values(non_numeric_labels)}. "
            "Pass numbers, or pd.Categorical(y, categories=[lowest, ..., highest], ordered=True)."
        )
    order = sorted(range(len(classes)), key=lambda index: get_sort_key(classes[index]))
    y = dataset.y.copy()
    y[dataset.labelled] = np.argsort(order)[y[dataset.labelled].astype(int)]
    return replace(schema, classes=tuple(classes[index] for index in order), ordered=True), replace(dataset, y=y)
