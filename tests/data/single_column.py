"""Reading a table whose only feature is the column "c"."""

import numpy as np
import pandas as pd

from bayes_m2tv.data.reading import read_rows, read_training
from bayes_m2tv.data.schema import Roles


def learn_values(values, **roles):
    """The schema and the features of `values` as training data, with a random outcome."""
    y = np.random.default_rng(0).normal(size=len(values))
    schema, data = read_training(pd.DataFrame({"c": values}), y, Roles(**roles), classification=False)
    return schema, data.views[0]


def read_values(schema, values):
    """The features of `values` as new rows."""
    return read_rows(schema, pd.DataFrame({"c": values})).views[0]
