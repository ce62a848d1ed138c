"""Draws typed expressions. A seed always gives the same one."""

from __future__ import annotations

import random
import re
from dataclasses import dataclass, field

from expressions import forms
from expressions.tables import ZONES

# A count such as {1,2} in a regular expression is no hole.
_HOLE = re.compile(r"\{(?!\d+,\d+\})((?:[^{}]|\{\d+,\d+\})*)\}")
_SETS = {"shared": forms.SHARED, "clock": forms.CLOCK, "both": forms.BOTH, "spark": forms.SPARK}
_KINDS = ("bool", "bool", "bool", "int", "dec", "dbl", "text", "date", "time")


@dataclass
class Case:
    """One expression, over one table and in one zone."""

    seed: int
    kind: str
    table: str
    zone: str
    sql: str = ""
    #: The sets of forms that it draws on.
    uses: set[str] = field(default_factory=set)

    def __str__(self) -> str:
        return f"seed {self.seed}, {self.table} in {self.zone}: {self.sql}"


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def draw(seed: int, is_spark: bool) -> Case:
    """Return an expression of Spark's dialect, or of Icefold's own."""
    dice = random.Random(seed)
    table = dice.choice(("usual", "usual", "extreme"))
    case = Case(seed, dice.choice(_KINDS), table, dice.choice(ZONES))
    sets = ["shared", "clock"]
    sets += ["both", "spark"] if is_spark else ["both"] * (dice.random() < 0.3)

    def expression(kind: str, depth: int) -> str:
        if depth == 0:
            source = forms.COLUMNS if dice.random() < 0.6 else forms.CONSTANTS
            return fill(dice.choice(_lines(source[kind])), 0)
        choices = [(name, form) for name in sets for form in _lines(_SETS[name].get(kind, ""))]
        name, form = dice.choice(choices)
        case.uses.add(name)
        return f"({fill(form, depth)})"

    def fill(form: str, depth: int) -> str:
        def hole(found: re.Match[str]) -> str:
            word = dice.choice(found[1].split("|"))
            if word not in forms.COLUMNS:
                return word
            return expression(word, dice.randrange(depth) if depth else 0)

        return _HOLE.sub(hole, form)

    case.sql = expression(case.kind, dice.choice((1, 2, 2, 3)))
    return case
