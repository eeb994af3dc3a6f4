"""Has errors that advise a flag of the command line name the keyword that Python takes in its place."""

import functools
from collections.abc import Callable
from inspect import isfunction
from typing import Any, TypeVar

from shardfit.errors import ShardfitError
from shardfit.formats.remedies import find_remedies
from shardfit.messages.common import Remedy

Class = TypeVar("Class", bound=type)

_LEAD = ". In Python, give options="


def naming_keywords(cls: Class) -> Class:
    """Wrap a class's public methods. Their warnings must then count one more level of the stack."""
    for name, method in list(vars(cls).items()):
        if isfunction(method) and not name.startswith("_"):
            setattr(cls, name, _wrap(method))
    return cls


def _wrap(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return method(*arguments, **keywords)
        except ShardfitError as error:
            if _LEAD not in str(error) and (remedies := find_remedies(str(error))):
                error.args = (f"{str(error).rstrip('.')}{_LEAD}{' or '.join(map(_as_options, remedies))}",)
            raise

    return call


def _as_options(remedy: Remedy) -> str:
    value: object = remedy.choices[0] if remedy.choices else ...
    if remedy.option == "kinds" and remedy.choices:
        value = dict([remedy.choices[0].rsplit("=", 1)])
    elif value in ("true", "false"):
        value = value == "true"
    return repr({remedy.option: value}).replace("Ellipsis", "...")
