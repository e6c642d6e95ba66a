"""The values that qualify each row's outcome: its exposure, its event indicator and its weight."""

import numpy as np
import pandas as pd

from bayes_m2tv.data.labels import factorize, recode
from bayes_m2tv.data.numeric import parse_numbers
from bayes_m2tv.data.spelling import BOOLEAN_WORDS, fold_text, format_values, is_missing_marker, parse_number


def read_exposure(values: pd.Series) -> np.ndarray:
    """Each row's exposure, which must be positive and finite."""
    description = f"exposure_column {values.name!r}"
    exposure = parse_numbers(values, description).numbers
    check_row_values(values, np.isfinite(exposure) & (exposure > 0), f"{description} must be a positive number")
    return exposure.copy()


def read_event(values: pd.Series, required: np.ndarray) -> np.ndarray:
    """1.0 for an event and 0.0 for censoring. A missing value is 0.0 outside the `required` rows."""
    description = f"event_column {values.name!r}"
    codes, distinct = factorize(values, description)
    event = recode(codes, [_parse_event(value) for value in distinct.tolist()], np.nan)
    event[np.isnan(event) & ~required] = 0.0
    check_row_values(values, np.isin(event, (0, 1)), f"{description} must be 1 or 0, True or False, or yes or no")
    return event


def read_weight(values: pd.Series, labelled: np.ndarray) -> np.ndarray:
    """Each row's non-negative weight. A missing value is 1.0 in an unlabelled row."""
    description = "sample_weight" if values.name is None else f"sample_weight {values.name!r}"
    weight = parse_numbers(values, description).numbers
    weight = np.where(np.isnan(weight) & ~labelled, 1.0, weight)
    check_row_values(values, np.isfinite(weight) & (weight >= 0), f"{description} must be a non-negative number")
    if not weight[labelled].any():
        raise ValueError(f"{description} is zero in every labelled row. At least one weight must be positive.")
    return weight


def _parse_event(value: object) -> float:
    """NaN for a missing value, and infinity for one that is neither a number nor a boolean word."""
    if is_missing_marker(value):
        return np.nan
    number = BOOLEAN_WORDS.get(fold_text(value), parse_number(value))
    return np.inf if number is None else float(number)


def check_row_values(values: pd.Series, valid: np.ndarray, requirement: str) -> None:
    """Unless every row is `valid`, raise a ValueError that states `requirement` and names the invalid rows."""
    if not valid.all():
        invalid = values[~valid]
        raise ValueError(
            f"{requirement}; got {format_values(invalid)} in {len(invalid)} of {len(values)} rows "
            f"(index {format_values(invalid.index)})."
        )
