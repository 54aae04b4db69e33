"""Reading XML as a tree that knows its line numbers. Entities are refused."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

from rs_imagery.errors import DataError
from rs_imagery.files.text import Row, read_text

MAX_BYTES = 2**26
MAX_DEPTH = 32

# XML forbids control characters, yet tools write whatever was typed as a class's name. Each passes
# through the parser as one of Unicode's noncharacters, and is restored afterwards.
_CONTROL = re.compile(r"[\x01-\x08\x0b\x0c\x0e-\x1f]")
_FIRST_STAND_IN = 0xFDD0
_RESTORED = {_FIRST_STAND_IN + code: code for code in range(1, 32)}


@dataclass(slots=True)
class Node:
    """An XML element. Its tag and the names of its attributes are in lower case."""

    tag: str
    attributes: dict[str, str]
    file: Path
    line: int
    text: str = ""
    children: list["Node"] = field(default_factory=list)

    def walk(self) -> Iterator["Node"]:
        """Yield this element and all below it, in the order of the file."""
        yield self
        for child in self.children:
            yield from child.walk()

    def by_tag(self) -> dict[str, "Node"]:
        """Return the children by tag. Where a tag repeats, the last child is given."""
        return {child.tag: child for child in self.children}

    def number(self) -> float:
        """Return the element's text as a number, or raise a `DataError` that names its line."""
        return Row(self.file, self.line, []).numbers([self.text])[0]

    def error(self, problem: str) -> DataError:
        """Return a `DataError` that puts the file and the element's line before `problem`."""
        return Row(self.file, self.line, []).error(problem)


def read_xml(file: Path) -> Node:
    """Return the root element of a file, or raise a `DataError` that names the faulty line."""
    content = read_text(file, MAX_BYTES)
    body = content.lstrip()
    skipped = content.count("\n", 0, len(content) - len(body))
    body, controls = _CONTROL.subn(lambda found: chr(_FIRST_STAND_IN + ord(found[0])), body)
    parser = expat.ParserCreate()
    parser.buffer_text = True
    top = Node("", {}, file, 0)
    nested: list[tuple[Node, list[str]]] = [(top, [])]

    def refusal(problem: str) -> DataError:
        return DataError(f"{file}, line {parser.CurrentLineNumber + skipped}: {problem}")

    def restored(text: str) -> str:
        return text.translate(_RESTORED) if controls else text

    def start(tag: str, attributes: dict[str, str]) -> None:
        if len(nested) > MAX_DEPTH:
            raise refusal(f"elements are nested over {MAX_DEPTH} deep. Check the file.")
        lowered = {name.lower(): restored(value) for name, value in attributes.items()}
        node = Node(tag.lower(), lowered, file, parser.CurrentLineNumber + skipped)
        nested[-1][0].children.append(node)
        nested.append((node, []))

    def end(_: str) -> None:
        node, pieces = nested.pop()
        node.text = restored("".join(pieces)).strip()

    def doctype(name: str, system: str | None, public: str | None, has_definitions: int) -> None:
        if has_definitions:
            raise refusal("it defines XML entities, which are not read. Remove its DOCTYPE.")

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = lambda text: nested[-1][1].append(text)
    parser.StartDoctypeDeclHandler = doctype
    try:
        parser.Parse(body, True)
    except expat.ExpatError as error:
        raise refusal(f"{expat.ErrorString(error.code)}. Correct the XML.") from None
    return top.children[0]
