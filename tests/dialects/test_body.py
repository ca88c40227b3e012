import json

import pytest

from app.api.body import MAX_VALUES, parse_object
from app.api.errors import ApiError


@pytest.mark.parametrize("value", ['"a"', "1", "[]", r'"\\"'])
def test_too_many_values_of_any_kind_are_refused(value):
    with pytest.raises(ApiError, match="more than 1,000,000 values"):
        parse_object(f'{{"input": [{",".join([value] * (MAX_VALUES + 1))}]}}'.encode())


def test_commas_and_brackets_inside_a_string_are_no_values():
    body = {"input": 'a, "b", [{\\' * MAX_VALUES}
    assert parse_object(json.dumps(body).encode()) == body
