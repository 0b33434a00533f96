"""Two numpydoc habits that mkdocstrings would show wrongly, rewritten for the build."""

import re
from textwrap import dedent, indent

import griffe

PARAMETERS = re.compile(r"^Parameters\n-+\n(?:.+\n?)+", re.MULTILINE)
GROUP = re.compile(r"^([\w*]+(?:, [\w*]+)+)( : .*)?((?:\n {4}.*)*)$", re.MULTILINE)
RESULT = re.compile(r"(?<=with these attributes\n)(?: {4}.*\n?)+")
ATTRIBUTE = re.compile(r"^(\w+(?:, \w+)*)(?: : (.*))?$", re.MULTILINE)


def _split(group):
    """Names that share an entry would all get the first one's type and default."""
    names, kind, text = group.groups(default="")
    return "\n".join(name + kind + text for name in names.split(", "))


def _bullet(entry):
    return f"- `{entry[1]}`" + (f" ({entry[2]})" if entry[2] else "")


def _as_list(result):
    """A result's attributes would run together in one paragraph."""
    return indent(ATTRIBUTE.sub(_bullet, dedent(result[0])), "    ")


class Tidy(griffe.Extension):
    def on_instance(self, *, obj, **kwargs):
        if obj.docstring:
            text = RESULT.sub(_as_list, obj.docstring.value)
            obj.docstring.value = PARAMETERS.sub(
                lambda section: GROUP.sub(_split, section[0]), text
            )
