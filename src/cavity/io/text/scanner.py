"""A cursor in a text of words, quoted strings and marks, as BIF and Hugin NET are."""

import os
import re

from cavity._core.errors import FormatError
from cavity.io.text.files import FilePath, read_text
from cavity.io.text.names import shortened

# Every repeat is possessive, so that a match that fails has cost one pass.
QUOTED = r'"(?:[^"\\]++|\\[\s\S])*+"'
_ESCAPE = re.compile(r'\\(["\\])')


def token_pattern(comment: str, word: str) -> re.Pattern[str]:
    """Spaces and comments, then a word, a quoted string, one other character, or nothing at the end."""
    # \x1a is the end-of-file mark of DOS, and a BOM stays inside files that were joined.
    return re.compile(rf"(?:[\s\x1a\ufeff]++|{comment})*+(?:(?P<word>{word})|(?P<quoted>{QUOTED})|(?P<mark>.|\Z))")


def quoted(name: str) -> str:
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'


class Scanner:
    """`token` is the next token as written, and empty at the end. It starts at `place`."""

    def __init__(self, path: FilePath, tokens: re.Pattern[str]) -> None:
        self._path, self._tokens = os.fspath(path), tokens
        self.text = read_text(path)
        self.subject = ""
        self.jump(0)
        if not self.token:
            raise self.error(None, "the file is empty")

    def jump(self, position: int) -> None:
        match = self._tokens.match(self.text, position)
        assert match is not None
        self._kind: str = match.lastgroup or "mark"
        self.token: str = match[self._kind]
        self.place: int = match.start(self._kind)

    def advance(self) -> None:
        self.jump(self.place + len(self.token))

    @property
    def at_name(self) -> bool:
        return self._kind != "mark"

    def skip(self, token: str) -> bool:
        """Pass a mark or a keyword, in any case, if it is next."""
        if found := self.token.lower() == token:
            self.advance()
        return found

    def expect(self, token: str) -> None:
        if not self.skip(token):
            raise self.unexpected(repr(token))

    def name(self, what: str) -> str:
        """Take a word, or the content of a quoted string."""
        if not self.at_name:
            raise self.unexpected(what)
        name = _ESCAPE.sub(r"\1", self.token[1:-1]) if self._kind == "quoted" else self.token
        self.advance()
        return name

    def take(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        if (match := pattern.match(self.text, self.place)) is None:
            raise self.unexpected(what)
        self.jump(match.end())
        return match

    def unexpected(self, what: str) -> FormatError:
        """An error at the next token. `subject` says which node is being read."""
        where = f" in {self.subject}" if self.subject else ""
        if not self.token:
            return self.error(len(self.text.rstrip()), f"the file ends{where}, before {what}")
        if self.token == '"' or self.text.startswith("/*", self.place):
            return self.error(self.place, f"a quote or a comment{where} is never closed")
        return self.error(self.place, f"expected {what}{where}, not {shortened(self.token)!r}")

    def error(self, place: int | None, cause: str) -> FormatError:
        return FormatError(self._path, None if place is None else self.text.count("\n", 0, place) + 1, cause)
