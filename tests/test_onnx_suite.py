"""ONNX's node suite: each case passes or is refused, and none is answered wrongly. Select cases with `-k`.

A refused case counts as a passed test. `scripts/onnx-operators WORD` shows which are refused, and why.
"""

import onnx_suite
import onnx_table
import pytest


@pytest.mark.parametrize("name", onnx_suite.cases())
def test_case(name):
    onnx_suite.refusal(name)


def test_enough_cases_pass():
    assert sum(onnx_suite.refusal(name) is None for name in onnx_suite.cases()) >= 1700


def test_the_table_in_the_docs_is_current():
    assert onnx_table.PAGE.read_text() == onnx_table.page(), "run scripts/onnx-operators"
