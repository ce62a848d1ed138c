#!/usr/bin/env python3
"""Checks the code against the layers in docs/architecture.md, and for circles among modules.

In the picture there, a crate or layer may use only those on lower lines. A module and its own
parts may use each other, so circles are looked for among the modules of each folder.
"""

import graphlib
import re
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
USE = re.compile(r"\buse ([^;]*);")
Module = tuple[str, ...]


def leaves(tree: str) -> list[Module]:
    """The paths of a `use`, with its braces multiplied out."""
    tree = re.sub(r"\s+as\s+\w+|\s", "", tree)
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        inner = ",".join(group[1] + name for name in group[2].split(",") if name)
        tree = tree.replace(group[0], inner, 1)
    return [tuple(path.removesuffix("::self").split("::")) for path in tree.split(",")]


class Crate:
    def __init__(self, folder: Path) -> None:
        self.code: dict[Module, str] = {}
        for file in (folder / "src").rglob("*.rs"):
            parts = file.relative_to(folder / "src").with_suffix("").parts
            without_tests = file.read_text().split("#[cfg(test)]\nmod ")[0]
            if parts[-1] != "tests":
                module = parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts
                self.code[module] = re.sub(r"//.*", "", without_tests)

    def named_by(self, module: Module) -> Iterator[Module]:
        """The paths within the crate that a module names."""
        code = self.code[module]
        inline = re.findall(r"\b(?:crate|super)(?:::\w+)+", USE.sub("", code))
        for path in (path for tree in USE.findall(code) + inline for path in leaves(tree)):
            if path[0] == "crate":
                yield path[1:]
            elif path[0] == "super":
                yield module[: -path.count("super")] + path[path.count("super") :]
            elif path[0] == "self" or (*module, path[0]) in self.code:
                yield module + path[path[0] == "self" :]

    def home_of(self, path: Module) -> Module:
        """The module that defines `path`, however often it is exported again."""
        module = next(
            path[:length] for length in range(len(path), -1, -1) if path[:length] in self.code
        )
        for name in path[len(module) :][:1]:
            for source in self.named_by(module):
                if (
                    source[-1] == name
                    and source[:-1] != module
                    and source[: len(module) + 1] in self.code
                ):
                    return self.home_of(source)
        return module

    def edges(self) -> dict[Module, set[Module]]:
        """For each module, the others in its folder that it or its parts use."""
        edges: dict[Module, set[Module]] = defaultdict(set)
        for module in self.code:
            for used in map(self.home_of, self.named_by(module)):
                pairs = enumerate(zip(module, used, strict=False))
                fork = next((at + 1 for at, (own, other) in pairs if own != other), None)
                if fork:
                    edges[module[:fork]].add(used[:fork])
        return edges


def heights() -> dict[str, int]:
    """The line of each crate, and of each layer of `icefold`, counted from the picture's foot."""
    picture = (ROOT / "docs/architecture.md").read_text().split("```text")[1].split("```")[0]
    lines = enumerate(reversed(picture.splitlines()))
    return {
        name: height for height, line in lines for name in re.findall(r"icefold[\w-]*|\w+/", line)
    }


def faults() -> Iterator[str]:
    height = heights()
    for folder in sorted((ROOT / "crates").iterdir()):
        edges = Crate(folder).edges()
        needs = tomllib.loads((folder / "Cargo.toml").read_text())["dependencies"]
        pairs = [(folder.name, name) for name in needs if name.startswith("icefold")]
        if folder.name == "icefold":
            pairs += [
                (f"{own[0]}/", f"{used[0]}/")
                for own in edges
                if len(own) == 1
                for used in edges[own]
            ]
        for user, used in pairs:
            if not height.get(user, -1) > height.get(used, sys.maxsize):
                yield f"{user} uses {used}, which is not below it in docs/architecture.md"
        while True:
            try:
                graphlib.TopologicalSorter(edges).prepare()
                break
            except graphlib.CycleError as error:
                circle = error.args[1][::-1]
                path = " -> ".join("::".join(module) for module in circle)
                yield f"{folder.name} has a circle: {path}"
                edges[circle[0]].discard(circle[1])


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or 0)
