import pytest

from bayes_m2tv.posterior.formatting import format_count, format_interval, format_name, format_number


@pytest.mark.parametrize(
    ("value", "expected"),
    [(25_812.3, "25,800"), (-0.031249, "-0.0312"), (999.9, "1,000"), (0, "0"), (2e-9, "2e-09"), (float("nan"), "nan")],
)
def test_format_number(value, expected):
    assert format_number(value) == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((25_812.3, 21_290.0, 30_444.0), "25,800 (21,300 to 30,400)"),
        ((2019.234, 2019.1, 2019.4), "2,019.23 (2,019.10 to 2,019.40)"),
        ((0.5, -0.0001, 1.2, True), "+0.50 (+0.00 to +1.20)"),
        ((3.0, 3.0, 3.0), "3.00 (3.00 to 3.00)"),
    ],
)
def test_format_interval_resolves_its_width(values, expected):
    assert format_interval(*values) == expected


def test_format_count_and_name():
    assert (format_count(1, "label"), format_count(1200, "label")) == ("1 label", "1,200 labels")
    assert format_name("a\nb" + "c" * 100) == "a b" + "c" * 34 + "..."
