import pytest

from monitor.core.formatting import format_percent


@pytest.mark.parametrize(
    ("fraction", "expected"),
    [(None, "–"), (0, "0%"), (1 / 707, "<1%"), (0.856, "86%"), (706 / 707, ">99%"), (1, "100%")],
)
def test_percent_is_not_rounded_to_0_or_100(fraction, expected):
    assert format_percent(fraction) == expected
