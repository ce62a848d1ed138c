"""Random UPDATE and MERGE statements in Spark's dialect, for a target `{t}` and a source `{s}`.

No two rows of the source share an `id`, a `k`, a `big`, a pair (`part`, `rank`) or a number from
`low` to `high`, so a target row has one match at most. The target repeats keys and has null ones.
"""

from __future__ import annotations

from random import Random

#: Every UPDATE sets `step` to its own number, by which the rows that it changed can be counted.
COLUMNS = (
    "id int NOT NULL, k int, part string, n bigint, price decimal(9, 2), word string, day date,"
    " point struct<x: int, deep: struct<p: string, q: bigint>>, l array<int>,"
    " m map<string, int>, step int"
)
TARGET_ROWS = """id, if(id % 11 = 0, NULL, id * 7 % 60), elt(id % 4 + 1, 'a', 'b', 'c', NULL),
    nullif(id % 9, 8), id / 4, if(id % 7 = 0, NULL, concat('t', id)),
    if(id % 13 = 0, NULL, date_add(DATE '2024-01-20', id % 30)),
    if(id % 5 = 0, NULL, (+id, if(id % 3 = 0, NULL, ('p', nullif(id % 4, 0))))),
    if(id % 6 = 0, NULL, slice(array(id, NULL, 3), 1, id % 4)),
    if(id % 8 = 0, NULL, map('a', id, 'b', NULL)), 0"""

#: Those of the target in another order, some with another type, and a few more.
SOURCE_COLUMNS = (
    "step int, word string, k bigint, id bigint NOT NULL, part string, n int, price decimal(7, 3),"
    " day date, m map<string, int>, l array<int>,"
    " point struct<x: int, deep: struct<p: string, q: bigint>>,"
    " big bigint, rank int, low int, high int"
)
# Cut to 32 bits, every `big` would equal some `k` of the target.
SOURCE_ROWS = """-1, if(id % 6 = 1, NULL, concat('s', id)), nullif(id * 13 % 80, 39), id * 3,
    elt(id % 5 + 1, 'a', 'b', 'c', 'd', NULL), nullif(id % 7, 3), id / 8,
    if(id % 9 = 0, NULL, date_add(DATE '2024-02-15', id % 30)),
    if(id % 5 = 1, NULL, map('a', -id, 'c', id)), if(id % 7 = 2, NULL, array(-id, NULL)),
    if(id % 4 = 0, NULL, (-id, if(id % 3 = 1, NULL, ('source', +id)))),
    id + if(id % 3 = 0, 4294967296, 0), id DIV 5, id * 5, id * 5 + id % 3"""
SOURCE_SIZE = 60

#: `@` stands for either side.
TESTS = (
    "@.id % 4 = 1",
    "@.n > 3",
    "NOT (@.n < 5)",
    "@.k IS NULL OR @.k % 5 = 0",
    "@.part <> 'a'",
    "@.part IS NULL OR @.part = 'b'",
    "@.word LIKE '%1%'",
    "@.point IS NULL",
    "@.point.deep.q % 2 = 1",
    "@.day >= DATE '2024-02-10' AND @.id % 2 = 0",
    "size(@.l) = 2 AND @.id % 3 < 2",
    "@.m['a'] % 3 = 0",
)
TESTS_OF_BOTH = ("t.n < s.n", "NOT (t.part <=> s.part)", "t.price > s.price AND s.id % 2 = 0")
SUBQUERIES = (
    "t.id IN (SELECT id FROM {s} WHERE n > 1)",
    "t.k NOT IN (SELECT k FROM {s} WHERE k > 10)",
    "EXISTS (SELECT 1 FROM {s} s WHERE s.k = t.k AND s.part <> t.part)",
    "NOT EXISTS (SELECT 1 FROM {s} s WHERE s.big = t.k) AND t.id % 2 = 0",
    "t.id > (SELECT avg(id) FROM {t})",
    "t.n IS NULL OR t.id IN (SELECT low FROM {s})",
)
VALUES = {
    "k": ("@.k + 1", "@.n", "NULL"),
    "part": ("'e'", "if(@.id % 2 = 0, 'a', NULL)", "lower(substr(@.word, 1, 1))"),
    "n": ("@.k % 9", "coalesce(@.n, 0) + 1", "@.id / 40"),
    "price": ("@.id / 8", "@.price + 0.125", "DEFAULT"),
    "word": ("concat(@.word, '+')", "@.id", "CASE WHEN @.n > 4 THEN @.part ELSE 'low' END"),
    "day": ("date_add(@.day, 20)", "DATE '1969-12-31'"),
    "point": (
        "@.point",
        "NULL",
        "named_struct('x', @.n, 'deep', named_struct('p', @.word, 'q', @.id))",
        "if(@.id % 2 = 0, NULL, named_struct('x', 1, 'deep', @.point.deep))",
    ),
    "l": ("array(@.n, @.k)", "@.l", "NULL"),
    "m": ("map('a', @.id, 'z', @.n)", "@.m"),
}
FIELDS = {
    "point.x": ("@.n", "@.point.x + 1"),
    "point.deep.p": ("@.word", "NULL"),
    "point.deep.q": ("@.point.x", "7"),
}
JOINS = (
    "t.id = s.id",
    "s.k = t.k",
    "t.k <=> s.k",
    "t.k = s.big",
    "t.part = s.part AND t.n = s.rank",
    "t.part <=> s.part AND t.id % 12 = s.rank",
    "t.id BETWEEN s.low AND s.high",
    "t.id = s.id AND t.n <> s.n",
    "t.id + 1 = s.id AND t.part IN ('a', 'b')",
    "t.k = s.k AND s.n > 1",
)
#: The clauses of a MERGE: M for MATCHED, N for NOT MATCHED and S for NOT MATCHED BY SOURCE.
SHAPES = ("MN", "MMNNSS", "M", "N", "MMN", "MS", "S", "MNS", "NS", "MMM", "MNN")


class Generator:
    """Deals joins, shapes and subqueries from shuffled decks, so that a few statements have all."""

    def __init__(self, seed: int) -> None:
        self._random = Random(seed)
        self._decks: dict[tuple[str, ...], list[str]] = {}

    def _deal(self, cards: tuple[str, ...]) -> str:
        deck = self._decks.setdefault(cards, [])
        if not deck:
            deck += self._random.sample(cards, len(cards))
        return deck.pop()

    def _on_a_side(self, forms: tuple[str, ...], sides: str) -> str:
        return self._deal(forms).replace("@", self._random.choice(sides))

    def _test(self, sides: str) -> str:
        if len(sides) == 2 and self._random.random() < 0.3:
            return self._deal(TESTS_OF_BOTH)
        return self._on_a_side(TESTS, sides)

    def _assignments(self, sides: str, step: int) -> str:
        columns = self._random.sample(list(VALUES), self._random.randint(1, 4))
        if "point" not in columns:
            columns += self._random.sample(list(FIELDS), self._random.randint(0, 2))
        assignments = [
            f"{self._random.choice(('', 't.'))}{column}"
            f" = {self._on_a_side((VALUES | FIELDS)[column], sides)}"
            for column in columns
        ]
        return ", ".join([*assignments, f"step = {step}"])

    def update(self, step: int) -> str:
        change = f"UPDATE {{t}} {self._deal(('t', 'AS t'))} SET {self._assignments('t', step)}"
        match self._deal(("test", "test", "with", "all", *["subquery"] * len(SUBQUERIES))):
            case "test":
                return f"{change} WHERE {self._test('t')}"
            case "subquery":
                return f"{change} WHERE {self._deal(SUBQUERIES)}"
            case "with":
                keys = f"SELECT s.k FROM {{s}} s WHERE {self._test('s')}"
                return f"WITH picked AS ({keys}) {change} WHERE t.k IN (SELECT k FROM picked)"
        return change

    def _insert(self, step: int) -> str:
        if self._deal(("*", "columns")) == "*":
            return "INSERT *"
        values = {"id": f"s.id + {step}", "step": str(step)}
        for column in self._random.sample(list(VALUES), self._random.randint(2, 6)):
            values[column] = self._on_a_side(VALUES[column], "s")
        return f"INSERT ({', '.join(values)}) VALUES ({', '.join(values.values())})"

    def _clause(self, kind: str, is_last: bool, step: int) -> str:
        sides = {"M": "ts", "N": "s", "S": "t"}[kind]
        if kind == "M":
            when, action = "MATCHED", self._deal(("SET", "SET", "UPDATE SET *", "DELETE"))
        elif kind == "N":
            when, action = self._deal(("NOT MATCHED", "NOT MATCHED BY TARGET")), self._insert(step)
        else:
            when, action = "NOT MATCHED BY SOURCE", self._deal(("SET", "DELETE"))
        # Deleting all that the source lacks would leave little for the next statement.
        if not is_last or (kind, action) == ("S", "DELETE") or self._random.random() < 0.3:
            when += f" AND ({self._test(sides)})"
        if action == "SET":
            action = f"UPDATE SET {self._assignments(sides, step)}"
        return f"WHEN {when} THEN {action}"

    def merge(self, step: int) -> str:
        query = f"SELECT * FROM {{s}} WHERE id % 7 <> {self._random.randrange(7)}"
        start, source = {
            "table": ("", "{s}"),
            "query": ("", f"({query})"),
            "with": (f"WITH batch AS ({query}) ", "batch"),
        }[self._deal(("table", "query", "with"))]
        shape = self._deal(SHAPES)
        clauses = " ".join(
            self._clause(kind, kind not in shape[place:], step)
            for place, kind in enumerate(shape, 1)
        )
        return f"{start}MERGE INTO {{t}} t USING {source} AS s ON {self._deal(JOINS)} {clauses}"
