# Included by delete.slt, for an empty table t (id int, kind string, n int, point struct<x: int>). Drops it at the end.

query I
DELETE FROM t WHERE id = 1
----
0

statement ok
INSERT INTO t SELECT value, CASE value % 3 WHEN 1 THEN 'a' WHEN 2 THEN 'b' END, nullif(value % 5, 0), named_struct('x', value * 10)
  FROM range(1, 11)

statement ok
INSERT INTO t SELECT id + 10, kind, n, named_struct('x', point.x + 100) FROM t

# id    1 2 3 4 5 6 7 8 9 10, and the same for 11 to 20
# kind  a b - a b - a b - a
# n     1 2 3 4 - 1 2 3 4 -
# A row goes only if the condition is true, so none of these commits.
query I
DELETE FROM t WHERE n = NULL OR NOT (kind = kind)
----
0

query I
DELETE FROM t WHERE n NOT IN (1, NULL)
----
0

query I
DELETE FROM t WHERE id NOT IN (SELECT id FROM keys)
----
0

query I
DELETE FROM t WHERE EXISTS (SELECT 1 FROM keys WHERE id > 100)
----
0

query I
DELETE FROM t WHERE id > (SELECT max(id) FROM keys WHERE id > 100)
----
0

query I
DELETE FROM t WHERE false
----
0

statement error (?i)divide by zero
DELETE FROM t WHERE 100 / (id - 20) < 0

query I
SELECT count(*) FROM t.snapshots
----
2

# 2, 5 and 8, and not the rows without a kind.
query I
DELETE FROM t WHERE kind <> 'a' AND id <= 10
----
3

# 2 has gone already, which leaves 3.
query I
DELETE FROM t WHERE id IN (SELECT id FROM keys)
----
1

# 4, 9, 14 and 19, and not the rows without an n.
query I
DELETE FROM t WHERE NOT (n < 4)
----
4

# 12 and 13. The key 3 is there twice, and its row counts once.
query I
DELETE FROM default.t AS gone WHERE EXISTS (SELECT 1 FROM keys k WHERE k.id + 10 = gone.id)
----
2

query T
SELECT array_agg(id ORDER BY id) FROM t
----
[1, 6, 7, 10, 11, 15, 16, 17, 18, 20]

# The subquery sees the table as it was: 20.
query I
DELETE FROM t WHERE id = (SELECT max(id) FROM t)
----
1

# 6 by its null kind, and 17 by its field.
query I
DELETE FROM T WHERE (KIND IS NULL AND t.id < 10) OR point.x = 170
----
2

# All but the first of each kind: 7, 10 and 11 of a, and 18 of b. A null kind equals none.
query I
DELETE FROM t WHERE id > (SELECT min(id) FROM t first WHERE first.kind = t.kind)
----
4

query ITIT
SELECT * FROM t ORDER BY id
----
1 a 1 {x: 10}
15 b NULL {x: 150}
16 NULL 1 {x: 160}

# A subquery under OR, which cannot become a plain join: 15 alone.
query I
DELETE FROM t WHERE n IS NULL OR id IN (SELECT id FROM keys WHERE id > 2)
----
1

query II
SELECT (SELECT count(*) FROM t VERSION AS OF $snapshot(t, 2)) AS filled, count(*) FROM t VERSION AS OF $snapshot(t, 3)
----
20 17

statement ok
OPTIMIZE t FULL

query II
SELECT count(*), sum(id) FROM t
----
2 17

query I
DELETE FROM t
----
2

query II
SELECT count(*), (SELECT count(*) FROM t.files) AS files FROM t
----
0 0

statement ok
DROP TABLE t
