"""Finds in an error's text the reading options that it advises, so that each way in can offer them in its own form.

Errors are stored and passed between services as text, in which advice is written as on the command line.
"""

import ast
import re
from typing import get_args

from shardfit.messages.common import Remedy
from shardfit.messages.datasets import Format, ReadOptions

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_WORDS = "|".join(["dmy", "mdy", "cp1252", "utf-16", *get_args(Format)])
_VALUE = rf"(?:{_QUOTED}|(?:{_WORDS})\b)"
# Users' own text is in quotes, and is passed over.
_FLAG = re.compile(
    rf"(?<!\w)(?:{_QUOTED})|(?<!leave out )--(?P<flag>[a-z-]+)(?P<values>(?: {_VALUE}(?: or {_VALUE})*)?)"
)
_SWITCHES = ("header", "quotes")


def find_remedies(detail: str | None) -> list[Remedy]:
    choices: dict[str, list[str]] = {}
    for found in _FLAG.finditer(detail or ""):
        flag = (found["flag"] or "").replace("-", "_")
        option = "kinds" if flag == "kind" else flag.removeprefix("no_")
        if option in _SWITCHES:
            choices.setdefault(option, []).append("true" if flag == option else "false")
        elif option in ReadOptions.model_fields:
            choices.setdefault(option, []).extend(map(_unquote, re.findall(_VALUE, found["values"])))
    if "sheet" in choices and detail:
        choices["sheet"] = [*map(_unquote, re.findall(_QUOTED, detail.partition("it has the sheets")[2]))]
    return [Remedy(option=option, choices=list(dict.fromkeys(own))) for option, own in choices.items()]


def _unquote(value: str) -> str:
    return str(ast.literal_eval(value)) if value[0] in "'\"" else value
