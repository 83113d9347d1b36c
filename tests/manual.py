"""Reads README.md and docs/*.md, and runs their Python blocks. It imports little, as the CUDA double imports it too."""

import ast
import contextlib
import io
import itertools
import os
import re
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^( *)(```+|~~~+)(.*)\n((?:.*\n)*?) *\2$", re.MULTILINE)


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    """The number of the line of its opening fence."""
    tag: str
    code: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    @property
    def source(self):
        """The file that it is an excerpt of, if its first line is a comment with only that path."""
        match = re.match(r"(?:#|//) ([\w-]+/[\w./-]+)\n", self.code)
        return match and ROOT / match[1]

    @property
    def kind(self):
        return "excerpt" if self.source else self.tag.removesuffix(",no_run")


def blocks_of(page):
    text = page.read_text(encoding="utf-8")
    return [
        Block(page, text.count("\n", 0, match.start()) + 1, match[3], re.sub(f"(?m)^{match[1]}", "", match[4]))
        for match in FENCED.finditer(text)
    ]


def prose_of(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    """As GitHub makes them from the headings."""
    found = []
    for heading in re.findall(r"(?m)^#+ (.*)", prose_of(page)):
        name = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        spellings = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(1)))
        found.append(next(each for each in spellings if each not in found))
    return found


@contextlib.contextmanager
def inside(folder):
    """Makes `folder` the working directory. A model that it lacks is an error, and is not downloaded."""
    variables = {"HF_HOME": str(folder), "HF_HUB_CACHE": str(folder), "HF_HUB_OFFLINE": "1"}
    with contextlib.chdir(folder), mock.patch.dict(os.environ, variables, no_proxy="127.0.0.1"):
        yield


def stated_value(comment):
    """The literal that a comment starts with, in a list; or an empty list."""
    for end in re.finditer(r"[:,]? |$", comment):
        with contextlib.suppress(SyntaxError, ValueError):
            return [ast.literal_eval(comment[: end.start()])]
    return []


def run_python(block, namespace):
    """Runs a block, and holds it to what its comments state.

    A literal at the start of the comment beside an expression is its value. Comment lines right below a `print` are
    what it prints.
    """
    lines = [""] * block.line + block.code.splitlines()  # So that a traceback shows the page's own lines.
    for statement in ast.parse("\n".join(lines), block.page).body:
        if not isinstance(statement, ast.Expr):
            exec(compile(ast.Module([statement], []), block.page, "exec"), namespace)
            continue
        with contextlib.redirect_stdout(io.StringIO()) as output:
            value = eval(compile(ast.Expression(statement.value), block.page, "eval"), namespace)
        print(printed := output.getvalue(), end="")

        place = f"{block.page.name}:{statement.end_lineno}"
        beside = lines[statement.end_lineno - 1].encode()[statement.end_col_offset :].decode().lstrip(" #")
        for stated in stated_value(beside):
            assert value == stated, f"{place} states {stated!r}, but gives {value!r}"
        below = itertools.takewhile(lambda line: line.startswith("# "), lines[statement.end_lineno :])
        if printed and (stated := "".join(f"{line[2:]}\n" for line in below)):
            assert printed == stated, f"{place} states\n{stated}but prints\n{printed}"


def run_all(blocks, folder):
    namespace = {"__name__": "__main__"}
    with inside(folder):
        for block in blocks:
            run_python(block, namespace)
