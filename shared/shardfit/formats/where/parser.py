"""Parsing the text of `--where` into a tree of comparisons. The text is never run as code."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from shardfit.errors import InvalidInputError, quoted

_MAX_DEPTH = 32
_OPERATORS = {"==": "=", "<>": "!="} | {name: name for name in ("=", "!=", "<", "<=", ">", ">=")}
_KEYWORDS = ("and", "or", "not", "in", "is", "between")
_TOKEN = re.compile(
    r"""\s*(?:
        (?P<text>'(?:[^']|'')*')
      | (?P<name>"(?:[^"]|"")*"|`(?:[^`]|``)*`)
      | (?P<date>\d{4}-\d\d-\d\d(?:T[\d:.+Z-]+)?)
      | (?P<number>[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.]))
      | (?P<word>\w[\w.]*)
      | (?P<mark>[<>=!]=|<>|\S)
    )""",
    re.VERBOSE,
)


class Value(NamedTuple):
    text: str
    is_number: bool


@dataclass(frozen=True)
class Comparison:
    column: str
    operator: str  # a sign, `in` or `is null`
    values: tuple[Value, ...] = ()


@dataclass(frozen=True)
class Junction:
    """Conditions joined by `and` or `or`, or one condition under `not` or `is true`."""

    word: Literal["and", "or", "not", "is true"]
    terms: tuple["Condition", ...]


Condition = Comparison | Junction


class _Token(NamedTuple):
    kind: str
    text: str


def parse_condition(text: str) -> Condition:
    return _Parser(text).whole()


def columns_in(condition: Condition) -> Iterator[str]:
    """Yield the name in each of the condition's comparisons."""
    if isinstance(condition, Comparison):
        yield condition.column
    else:
        for term in condition.terms:
            yield from columns_in(term)


class _Parser:
    """A recursive-descent parser. `_tokens` holds those that are left, with the next one last."""

    def __init__(self, text: str) -> None:
        found = [_Token(one.lastgroup or "", one[0].strip()) for one in _TOKEN.finditer(text.strip())]
        self._tokens = [_Token("end", ""), *reversed(found)]
        self._depth = 0

    def whole(self) -> Condition:
        condition = self._either()
        if self._tokens[-1].kind != "end":
            raise self._unexpected("'and' or 'or'")
        return condition

    def _either(self) -> Condition:
        return self._joined("or", lambda: self._joined("and", self._term))

    def _joined(self, word: Literal["and", "or"], read: Callable[[], Condition]) -> Condition:
        terms = [read()]
        while self._takes(word):
            terms.append(read())
        return Junction(word, tuple(terms)) if len(terms) > 1 else terms[0]

    def _term(self) -> Condition:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise InvalidInputError(f"the condition nests over {_MAX_DEPTH} deep")
        if self._takes("not"):
            term = _negated(self._term(), True)
        else:
            term = self._enclosed() if self._takes("(") else self._comparison(self._column())
        self._depth -= 1
        return term

    def _enclosed(self) -> Condition:
        inner = self._either()
        self._expect(")")
        if not self._takes("is"):
            return inner
        negated = self._takes("not")
        self._expect("true")
        return _negated(Junction("is true", (inner,)), negated)

    def _comparison(self, column: str) -> Condition:
        if self._tokens[-1].text in _OPERATORS:
            return Comparison(column, _OPERATORS[self._tokens.pop().text], (self._value(),))
        if self._takes("is"):
            negated = self._takes("not")
            self._expect("null")
            return _negated(Comparison(column, "is null"), negated)
        negated = self._takes("not")
        if self._takes("between"):
            lowest = Comparison(column, ">=", (self._value(),))
            self._expect("and")
            return _negated(Junction("and", (lowest, Comparison(column, "<=", (self._value(),)))), negated)
        if not self._takes("in"):
            raise self._unexpected(f"=, !=, <, <=, >, >=, 'in', 'between' or 'is null' after {quoted(column)}")
        self._expect("(")
        values = [self._value()]
        while self._takes(","):
            values.append(self._value())
        self._expect(")")
        return _negated(Comparison(column, "in", tuple(values)), negated)

    def _column(self) -> str:
        kind, text = self._tokens[-1]
        if kind not in ("word", "name") or text.lower() in _KEYWORDS:
            raise self._unexpected("a column's name, which may be in double quotes")
        return _unquoted(self._tokens.pop())

    def _value(self) -> Value:
        kind, text = self._tokens[-1]
        if text.lower() == "null":
            raise InvalidInputError("nothing equals null: write 'is null' or 'is not null'")
        if kind not in ("text", "name", "date", "number") and text.lower() not in ("true", "false"):
            raise self._unexpected("a number, or text in single quotes")
        return Value(
            _unquoted(self._tokens.pop()) if kind != "word" else self._tokens.pop().text.lower(), kind == "number"
        )

    def _takes(self, word: str) -> bool:
        """Consume the next token if it is this word, and return whether it was."""
        return self._tokens[-1].text.lower() == word and bool(self._tokens.pop())

    def _expect(self, word: str) -> None:
        if not self._takes(word):
            raise self._unexpected(repr(word))

    def _unexpected(self, wanted: str) -> InvalidInputError:
        kind, text = self._tokens[-1]
        if text in ("'", '"', "`"):
            return InvalidInputError("a quote is never closed")
        return InvalidInputError(f"found {'the end' if kind == 'end' else quoted(text)} in place of {wanted}")


def _negated(condition: Condition, negated: bool) -> Condition:
    return Junction("not", (condition,)) if negated else condition


def _unquoted(token: _Token) -> str:
    mark = token.text[0]
    return token.text[1:-1].replace(mark * 2, mark) if token.kind in ("text", "name") else token.text
