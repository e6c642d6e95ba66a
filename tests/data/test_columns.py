"""Columns whose kind is inferred from their text: dates, durations, units, limits, padded numbers and checkboxes."""

import datetime

import numpy as np
import pandas as pd
import pytest

from bayes_m2tv.data.reading import read_outcomes, read_training
from bayes_m2tv.data.schema import Roles
from tests.data.single_column import learn_values, read_values

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
NAN = np.nan
DATES = pd.Series(pd.to_datetime(["2021-03-14", "1999-12-01", None, "2020-02-29", "2021-05-04"]))
EXPECTED_DAYS = [18700, 10926, NAN, 18321, 18751]


@pytest.mark.parametrize(
    "date_format",
    [
        *("%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%d-%m-%y", "%m/%d/%y", "%Y/%m/%d", "%Y%m%d", "%Y年%m月%d日"),
        *("%d %b %Y", "%d-%b-%y", "%d%b%Y", "%B %d, %Y", "%b. %d %Y", "%A, %d %B %Y", "%dth of %B %Y", "%Y-%b-%d"),
    ],
)
def test_date_formats_parse_to_same_days(date_format):
    texts = DATES.dt.strftime(date_format)
    schema, view = learn_values(texts)
    np.testing.assert_array_equal(view[:, 0], EXPECTED_DAYS)
    # The last date alone is ambiguous, and takes the fitted order.
    assert read_values(schema, texts[-1:]).item() == EXPECTED_DAYS[-1]
    np.testing.assert_array_equal(read_values(schema, DATES)[:, 0], EXPECTED_DAYS)


def test_year_first_date_after_weekday_ignores_day_first_order():
    schema, _ = learn_values(DATES.dt.strftime("%d/%m/%Y"))
    assert read_values(schema, ["Tue 2021-05-04", "2021/05/04"])[:, 0].tolist() == [EXPECTED_DAYS[-1]] * 2


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([20200131, 20200201, 20191231], ["2020-01-31", "2020-02-01", "2019-12-31"]),
        ([20200131, NAN, 20200201, 20191231], ["2020-01-31", None, "2020-02-01", "2019-12-31"]),
        (
            [201911, 201912, 202001, 202002, 202003, 202004],
            ["2019-11", "2019-12", "2020-01", "2020-02", "2020-03", "2020-04"],
        ),
        (["Mar 2021", "sept 2020", "2021-01", "02/2021"], ["2021-03", "2020-09", "2021-01", "2021-02"]),
        (["2021Q1", "Q3 2020"], ["2021-01", "2020-07"]),
        (["3/14/2021 6:00 PM", "3/4/2021 12:00 AM"], ["2021-03-14 18:00", "2021-03-04"]),
        (["14 Mar 2021 06:00:00 +0300", "2021-03-04T12:00:00Z"], ["2021-03-14 03:00", "2021-03-04 12:00"]),
        ([datetime.date(2021, 3, 4), datetime.date(1500, 1, 1)], ["2021-03-04", "1500-01-01"]),
    ],
)
def test_integer_partial_and_timed_dates_parse_to_days(values, expected):
    seconds = np.array(expected, dtype="datetime64[s]") - np.datetime64(0, "s")
    np.testing.assert_allclose(learn_values(values)[1][:, 0], seconds / np.timedelta64(1, "D"), rtol=1e-12)


@pytest.mark.parametrize(
    "values",
    [
        ["1 days 12:00:00", "0 days 06:00:00"],
        ["36:00:00", "06:00:00"],
        ["36:00", "6:00"],
        ["1d 12h", "360 mins"],
        ["1.5 days", "6 hours"],
        ["P1DT12H", "PT6H"],
        pd.Series([datetime.timedelta(hours=36), datetime.timedelta(hours=6)], dtype=object),
        pd.Series([datetime.timedelta(hours=36), datetime.timedelta(hours=6)], dtype="duration[s][pyarrow]"),
    ],
)
def test_durations_are_days(values):
    schema, view = learn_values(values)
    assert view[:, 0].tolist() == read_values(schema, values)[:, 0].tolist() == [1.5, 0.25]


@pytest.mark.parametrize(
    "template", ["¥{}", "USD {}", "{} kg", "{}kg", "${:,}", "{} €", "R$ {}", "{}%", "{} mg/dL", "{}°C", "{} widgets"]
)
def test_numbers_with_one_unit_are_parsed(template):
    numbers = [11120, 3.5, -7, 1200]
    texts = [template.format(number) for number in numbers]
    schema, view = learn_values([*texts, "n/a"])
    np.testing.assert_array_equal(view[:, 0], [*numbers, NAN])
    assert read_values(schema, [texts[0], "5"])[:, 0].tolist() == [11120, 5]
    with pytest.raises(ValueError, match=r"'c' must contain numbers in one unit .* '3 lb'"):
        read_values(schema, ["3 lb"])


def test_outcome_with_unit_or_duration_dtype_is_parsed():
    X = np.arange(3.0)[:, None]
    for y in (["$7", "$12.50", "-$1"], pd.Series(pd.to_timedelta([7, 12.5, -1], "D"))):
        schema, data = read_training(X, y, Roles(), classification=False)
        assert data.y.tolist() == read_outcomes(schema, X, y).tolist() == [7, 12.5, -1]
    with pytest.raises(ValueError, match=r"y must contain numbers in one unit .* '€3'"):
        read_training(X, ["$7", "$8", "€3"], Roles(), classification=False)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["03/04/2021", "05/06/2021"], "both day-first and month-first"),
        (["03/14/2021", "03/15/2021", "14/03/2021"], "month-first dates, but has '14/03/2021'"),
        (["14 Mar 2021", "15 Mar 2021", "unknown"], "'unknown'"),
        (["14 Mar 2021", "30 Feb 2021"], "'30 Feb 2021'"),
        (["Mar-21", "Apr-21"], "'mar-21'|'Mar-21'"),
        ([*range(20200101, 20200110), 99999999], "99999999"),
        (["59:10", "1:02:03"], "minutes:seconds"),
        (["3 kg", "4 kg", "5 lb"], "'5 lb'"),
        (["3 m", "4 m", "5 km"], "'5 km'"),
        (["$3", "$4", "$5k"], r"'\$5k'"),
        (["3 kg", "4 kg", "5"], "'5'"),
        (["3,5 kg", "4 kg"], "'3,5 kg'"),
        (["€950", "€1.200"], "'€1.200'"),
        (["<0.5"] * 9 + ["0.7", "1.2"], "limits such as '<0.5'. Replace"),
        (["< 5 mg/L"] * 9 + ["7 mg/L"], "limits such as '< 5 mg/L'"),
        (["ND"] * 30 + [f"{value}.5" for value in range(12)], "'ND'"),
    ],
)
def test_invalid_value_error_names_column(values, message):
    with pytest.raises(ValueError, match=f"Column 'c' .*({message})"):
        learn_values(values)
    assert learn_values(values, categorical_columns="c")[1].shape[1] == len(set(values))


@pytest.mark.parametrize(
    "levels",
    [
        ["<18", "18-64", ">64"],
        ["<=50K", ">50K"],
        ["1st", "2nd", "3rd", "4th", "5th", "6th", "7th"],
        ["1 Poor", "2 Fair", "3 Good"],
        ["1A", "2A", "2B"],
        ["type 1", "type 2", "type 3"],
        ["2010-11", "2011-12", "2012-13"],
        ["March", "April", "May"],
        ["02134", "10001", "94110"],
        ["01", "02", "03"],
    ],
)
def test_category_levels_are_not_parsed_as_quantities(levels):
    schema, _ = learn_values(2 * levels)
    assert set(schema.views[0].columns[0].levels) == set(levels)


@pytest.mark.parametrize("template", ["1{}/80", "{} März 2021", "2021-W{}", "{} x10^9/L"])
def test_unsupported_quantity_format_warns(template):
    values = 2 * [template.format(number) for number in range(10, 31)]
    with pytest.warns(UserWarning, match="'c' is read as 21 categories, but .* look like numbers or dates"):
        learn_values(values)
    assert learn_values(values, categorical_columns="c")[1].shape == (42, 21)


def test_thousands_separators_are_parsed_with_unit():
    assert learn_values(["CHF 1'200", "CHF 950", "12 000.50 CHF"])[1][:, 0].tolist() == [1200, 950, 12000.5]


def test_check_marks_in_either_case_are_one_level():
    schema, view = learn_values(["x", "X", ""])
    assert view[:, 0].tolist() == read_values(schema, ["x", "X", ""])[:, 0].tolist() == [1, 1, 0]


def test_zero_padded_ages_are_numbers():
    assert learn_values(["34", "08", "101", "8"])[1][:, 0].tolist() == [34, 8, 101, 8]
    with pytest.warns(UserWarning, match="'c' is read as numbers, despite leading zeros"):
        assert learn_values(["07", "08", "09", "10", "25", "61"])[1][:, 0].tolist() == [7, 8, 9, 10, 25, 61]


@pytest.mark.parametrize(("mark", "blank"), [("x", ""), ("x", None), ("✓", " "), (True, None), (1, NAN)])
def test_checkbox_has_two_levels(mark, blank):
    schema, view = learn_values([mark, blank, blank, mark])
    assert view.tolist() == [[1, 0], [0, 1], [0, 1], [1, 0]]
    assert schema.list_feature_names(0)[1] == "c=(blank)"
    assert read_values(schema, [NAN]).tolist() == [[0, 1]]
    assert read_values(schema, [mark]).tolist() == [[1, 0]]
