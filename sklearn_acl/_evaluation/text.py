"""Names and labels from the user, made safe to show."""

import unicodedata
from html import escape

# Control and format characters, surrogates, and line and paragraph separators.
_INVISIBLE = {"Cc", "Cf", "Cs", "Zl", "Zp"}


def printable(text: str) -> str:
    """Spell out what a terminal or a browser would obey, such as a newline."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in _INVISIBLE else char
        for char in text
    )


def html_text(text: str) -> str:
    """Escape markup, and write ASCII, which is right in a file of any encoding."""
    return escape(printable(text)).encode("ascii", "xmlcharrefreplace").decode()
