"""Recognise numbers that were typed as text."""

import re

from .labels import is_number

_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₽₩₺]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY)"
_NUMBER = re.compile(
    rf"""\(? [-+−]? (?:{_CURRENCY}\s?)? [-+−]?
    (?: \d{{1,3}} (?:[,'’\s]\d{{2,3}})* [,'’\s]\d{{3}} (?:[.,]\d+)?  # 1,200.5
      | \d{{1,3}} (?:\.\d{{3}}){{1,2}} (?:,\d+)?                     # 1.200,5
      | (?:\d+ [.,]? \d* | \.\d+) (?:[eE][-+]?\d+)? )                # 12,5
    \s? (?:%|{_CURRENCY})? \)?""",
    re.VERBOSE,
)
_PLACEHOLDERS = {"na", "n/a", "nan", "none", "null", "missing", "unknown"}
_MIN_SHARE_OF_NUMBERS = 0.8  # of the distinct values; the rest may be typing errors
_MAX_VALUES_READ = 1000
_MIN_IDENTIFIERS, _MIN_IDENTIFIER_DIGITS = 20, 6


def number_as_text(values: list[object], n_rows: int) -> str | None:
    """Return an example if a column's distinct values spell amounts, else None."""
    read = values[:: 1 + len(values) // _MAX_VALUES_READ]
    texts = [value.strip() for value in read if isinstance(value, str)]
    n_numbers = sum(map(is_number, read))
    words = [
        text
        for text in texts
        if any(map(str.isalnum, text)) and text.lower() not in _PLACEHOLDERS
    ]
    spelt = [word for word in words if len(word) < 40 and _NUMBER.fullmatch(word)]
    share = (len(spelt) + n_numbers) / max(len(words) + n_numbers, 1)
    if not texts or share <= _MIN_SHARE_OF_NUMBERS:
        return None
    if spelt and _are_codes(spelt, is_unique=len(values) == n_rows):
        return None
    return (spelt or texts)[0]


def _are_codes(texts: list[str], is_unique: bool) -> bool:
    """Postcodes have leading zeros, and identifiers one long width."""
    if not all(map(str.isdigit, texts)):
        return False
    width, *others = set(map(len, texts))
    is_long = not others and width >= _MIN_IDENTIFIER_DIGITS
    is_identifier = is_unique and is_long and len(texts) >= _MIN_IDENTIFIERS
    return is_identifier or any(len(text) > 1 and text[0] == "0" for text in texts)
