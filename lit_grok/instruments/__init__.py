"""Measures of one model. Each file has pure functions of a group and a network, and registers them
with `@instrument`, which makes each a callback, a part of `inspect` and a column of the report.
"""

from lit_grok.instruments import needs
from lit_grok.instruments.context import Context
from lit_grok.instruments.pooling import Title
from lit_grok.instruments.registry import VERSION, instrument
from lit_grok.instruments.result import Result, because
from lit_grok.instruments.view import Table, View

__all__ = [
    "VERSION",
    "Context",
    "Result",
    "Table",
    "Title",
    "View",
    "because",
    "instrument",
    "needs",
]
