"""An XML file as a tree whose elements know their lines. Entities are refused, and nothing is ever fetched."""

import os
from dataclasses import dataclass, field
from xml.parsers import expat

from cavity._core.errors import FormatError
from cavity.io.text.files import FilePath, open_unpacked

DEEPEST_NESTING = 100
# The parser goes through an element's declared attributes each time that it meets one.
MOST_DECLARED_ATTRIBUTES = 100


@dataclass(slots=True)
class Element:
    """Tags and attribute names are in lower case."""

    tag: str
    attributes: dict[str, str]
    line: int
    children: list["Element"] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces).strip()

    def all(self, *tags: str) -> list["Element"]:
        return [child for child in self.children if child.tag in tags]


class Document:
    """A parsed file, with checks that blame its lines. In them `subject` names the element, as in "node 'rain'"."""

    def __init__(self, path: FilePath) -> None:
        self._path = os.fspath(path)
        with open_unpacked(path) as stream:
            data = stream.read()
        self.root = self._parse(data)

    def error(self, line: int | None, cause: str) -> FormatError:
        return FormatError(self._path, line, cause)

    def one(self, parent: Element, tag: str, subject: str) -> Element:
        found = parent.all(tag)
        if len(found) != 1:
            line = found[1].line if found else parent.line
            raise self.error(line, f"{subject} needs one <{tag}> element, but has {len(found)}")
        return found[0]

    def allow_only(self, parent: Element, tags: tuple[str, ...], subject: str) -> None:
        for child in parent.children:
            if child.tag not in tags:
                raise self.error(child.line, f"{subject} has a <{child.tag}> element, which cannot be read")

    def text(self, element: Element, subject: str) -> str:
        self.allow_only(element, (), subject)
        return element.text

    def _parse(self, data: bytes) -> Element:
        # XML forbids space above its declaration, but a hand edit often leaves some.
        content = data.lstrip()
        if not content:
            raise self.error(None, "the file is empty")
        lines_above = data.count(b"\n", 0, len(data) - len(content))
        parser, open_elements, declared = expat.ParserCreate(), [Element("", {}, 0)], 0

        def refusal(cause: str) -> FormatError:
            return self.error(lines_above + parser.CurrentLineNumber, cause)

        def start(tag: str, attributes: dict[str, str]) -> None:
            if len(open_elements) > DEEPEST_NESTING:
                raise refusal(f"elements are nested past the limit of {DEEPEST_NESTING} levels")
            lowered = {name.lower(): value.strip() for name, value in attributes.items()}
            element = Element(tag.lower(), lowered, lines_above + parser.CurrentLineNumber)
            open_elements[-1].children.append(element)
            open_elements.append(element)

        def declare_entity(name: str, *_: object) -> None:
            raise refusal(f"the file declares the entity {name!r}; entities are refused, so write its text in place")

        def depend_on_outside() -> int:
            raise refusal("the DOCTYPE refers to an external entity or DTD, which is refused; delete the DOCTYPE")

        def declare_attribute(*_: object) -> None:
            nonlocal declared
            if (declared := declared + 1) > MOST_DECLARED_ATTRIBUTES:
                raise refusal(f"the DOCTYPE declares more than the limit of {MOST_DECLARED_ATTRIBUTES} attributes")

        # A DOCTYPE's default values would be copied into every element.
        parser.buffer_text = parser.specified_attributes = True
        parser.StartElementHandler = start
        parser.EndElementHandler = lambda _: open_elements.pop()
        parser.CharacterDataHandler = lambda text: open_elements[-1].pieces.append(text)
        parser.EntityDeclHandler = declare_entity
        parser.NotStandaloneHandler = depend_on_outside
        parser.AttlistDeclHandler = declare_attribute
        try:
            parser.Parse(content.rstrip(b"\x1a"), True)
        except expat.ExpatError as error:
            cause = expat.errors.messages[error.code]
            if cause == expat.errors.XML_ERROR_INVALID_TOKEN:
                cause += "; look for a bare & or <, or a letter that is not in the declared encoding (UTF-8 if none)"
            raise self.error(lines_above + error.lineno, f"the XML is damaged or incomplete: {cause}") from None
        except (LookupError, ValueError) as error:
            raise refusal(f"the declared encoding cannot be read ({error}); save the file as UTF-8") from None
        return open_elements[0].children[0]
