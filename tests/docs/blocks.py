"""Reads the code blocks of the manual. docs/testing.md says how they are written."""

import dataclasses
import pathlib
import re

from markdown_it import MarkdownIt

ROOT = pathlib.Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOTE = re.compile(
    r"<!--\s*(before|after|continues|output|tested by|page tested by)\b:?(.*?)-->\s*", re.DOTALL
)
FILE_NAME = re.compile(r"(?:#|//) ([\w-]+\.(?:py|cpp|json|txt|sh))\n")


@dataclasses.dataclass
class Block:
    page: pathlib.Path
    line: int  # of the first line of code
    kind: str
    code: str
    notes: dict[str, str]

    @property
    def file_name(self):
        """The name in a first line such as `# server.py`, or None."""
        match = FILE_NAME.match(self.code)
        return match and match[1]

    def __str__(self):
        return f"{self.page.name}:{self.line}"


@dataclasses.dataclass
class Example:
    """A block, those that continue it, and what they print."""

    blocks: list[Block]
    output: str = ""

    @property
    def first(self):
        return self.blocks[0]

    def __str__(self):
        return str(self.first)


def blocks_of(page):
    notes, page_notes = {}, {}
    for token in MarkdownIt().parse(page.read_text()):
        if token.type in ("fence", "code_block"):
            yield Block(page, token.map[0] + 2, token.info.strip(), token.content, page_notes | notes)
            notes = {}
        elif token.type == "html_block" and (note := NOTE.fullmatch(token.content)):
            (page_notes if note[1].startswith("page ") else notes)[note[1].removeprefix("page ")] = note[
                2
            ].strip()
        else:
            assert not notes, f"{page.name}: no code block follows the notes {notes}"


def examples_of(page):
    examples = []
    for block in blocks_of(page):
        if "output" in block.notes:
            assert block.kind == "text", f"{block}: output must be a text block"
            examples[-1].output += block.code
        elif "continues" in block.notes:
            [*_, continued] = (example for example in examples if example.first.kind == block.kind)
            continued.blocks.append(block)
            examples.append(examples.pop(examples.index(continued)))
        else:
            examples.append(Example([block]))
    return examples
