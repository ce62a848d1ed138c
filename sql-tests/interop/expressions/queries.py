"""Whole queries in Spark's dialect, for what an expression over one row cannot show."""

_TEXT = """
SELECT count(*), count(i), count(DISTINCT x), count(i, l), count_if(b) FROM usual;
SELECT sum(i), sum(l), sum(m), sum(w), sum(n), sum(CAST(m AS INT)), sum(DISTINCT i) FROM usual;
SELECT b, avg(i), mean(m), avg(w), avg(f), sum(x) FILTER (WHERE id < 9) FROM usual GROUP BY 1;
SELECT b, min(x), max(x), min(f), max(f), min(s), max(ts), min(d), max(m) FROM extreme GROUP BY b;
SELECT bool_and(b), every(i > -9), bool_or(b), any(i > 9999), some(b) FROM usual;
SELECT stddev(i), stddev_samp(m), stddev_pop(i), variance(i), var_samp(l), var_pop(m) FROM usual;
SELECT first(i), last(i, true), any_value(i), first_value(i) IGNORE NULLS FROM usual GROUP BY id;
SELECT b, max_by(s, ts), min_by(id, m * 100 + id) FROM usual GROUP BY b;
SELECT id % 6, sort_array(collect_list(i)), sort_array(array_agg(l)) FROM usual GROUP BY id % 6;
SELECT sort_array(collect_set(i)), collect_list(i) FILTER (WHERE id < 0) FROM usual;
SELECT sum(i), avg(m), max(s), count_if(b), collect_set(i) FROM usual WHERE id < 0;
SELECT f, count(*) FROM usual GROUP BY f;
SELECT DISTINCT x FROM extreme;
SELECT b, i > 1, count(*), int(grouping(b)) FROM usual GROUP BY b, i > 1 WITH ROLLUP;
SELECT to_date(ts) AS day, count(*) FROM usual GROUP BY to_date(ts) HAVING count(*) > 0;
SELECT id, row_number() OVER (PARTITION BY b ORDER BY ts DESC, id) FROM usual;
SELECT id, rank() OVER w, dense_rank() OVER w, percent_rank() OVER w, cume_dist() OVER w
    FROM usual WINDOW w AS (ORDER BY x);
SELECT id, ntile(5) OVER w, lag(i) OVER w, lead(m, 2, 0) OVER w, lag(s, 1, '?') OVER w,
    first(l) OVER w, last_value(i) IGNORE NULLS OVER w, nth_value(s, 2) OVER w
    FROM usual WINDOW w AS (ORDER BY id);
SELECT id, sum(i) OVER (ORDER BY id ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING),
    max(x) OVER (PARTITION BY b), avg(m) OVER (ORDER BY id RANGE 2 PRECEDING) FROM usual;
SELECT id FROM usual ORDER BY i, id LIMIT 3;
SELECT id FROM usual ORDER BY x DESC, 1 LIMIT 9 OFFSET 1;
SELECT i FROM usual UNION ALL SELECT m FROM usual UNION ALL SELECT NULL;
SELECT m FROM usual UNION SELECT x FROM usual;
SELECT v / 2 FROM (SELECT 1 AS v UNION ALL SELECT 2.5);
SELECT d FROM usual UNION SELECT ts FROM usual;
SELECT i FROM usual EXCEPT ALL SELECT l FROM usual;
SELECT b FROM usual INTERSECT ALL SELECT b FROM usual WHERE id > 1;
SELECT x FROM usual INTERSECT SELECT f FROM usual;
SELECT i FROM usual EXCEPT SELECT m FROM usual;
SELECT * FROM VALUES (1, 'a', 1.5), (2L, NULL, 2e0), (NULL, "c", 3) AS v (a, b, c);
SELECT a.id, b.id AS other FROM usual a JOIN extreme b ON a.x = b.x;
SELECT a.id, b.id AS other FROM usual a LEFT JOIN usual b ON a.i NOT IN (1) OR a.i NOT IN (b.id, 5);
SELECT count(*) FROM (SELECT m AS k FROM usual) a JOIN (SELECT x AS k FROM usual) b USING (k);
SELECT * FROM (SELECT s, i FROM usual) y LEFT JOIN (SELECT m, l AS i FROM usual) x USING (i);
SELECT i, x.i AS a, y.i AS b FROM (SELECT i FROM usual) y
    NATURAL FULL JOIN (SELECT l AS i FROM usual) x;
SELECT * FROM (SELECT s, i FROM usual) a RIGHT JOIN (SELECT i, m FROM extreme) b USING (i)
    FULL JOIN (SELECT id AS i FROM usual) c USING (i) WHERE a.i IS NULL OR i = 1;
SELECT x.* FROM (SELECT s, i FROM usual) x JOIN (SELECT i FROM extreme) y USING (i)
    UNION ALL SELECT 1, 'a';
SELECT y.*, x.s FROM (SELECT s, id, i FROM usual) x
    LEFT JOIN (SELECT m, id, i FROM usual) y USING (i, id);
SELECT id FROM (SELECT * FROM usual ORDER BY id DESC) LIMIT 2;
SELECT id, count(*) OVER (ORDER BY d RANGE BETWEEN 6 PRECEDING AND CURRENT ROW) FROM usual;
SELECT id, sum(x) OVER w, avg(x) OVER w, stddev(f) OVER w, var_pop(i) OVER w FROM extreme
    WINDOW w AS (ORDER BY id ROWS 1 PRECEDING);
SELECT k FROM (SELECT v.k FROM (SELECT named_struct('k', i) AS v FROM usual));
SELECT id FROM usual WHERE m IN (SELECT x FROM usual);
SELECT id FROM usual WHERE NOT (i IN (SELECT l FROM usual)) OR id = 0;
SELECT id FROM usual u WHERE EXISTS (SELECT 1 FROM extreme e WHERE e.i = u.i + 1);
SELECT id, (SELECT sum(l) FROM usual v WHERE v.i = u.i) / 2 FROM usual u;
SELECT id, explode(a) FROM usual;
SELECT id * 2, explode(sequence(DATE '2024-02-28', DATE '2024-03-01')) FROM range(2);
SELECT current_date() = curdate(), now() = current_timestamp, localtimestamp() <= now(),
    length(uuid()), rand() < 1, random() >= 0, unix_timestamp() > 0;
SELECT log10(x), boolean(i), date_sub(current_date, 0) = to_date(now()) FROM usual;
SELECT id FROM usual WHERE n RLIKE '^[0-9]+$' AND CAST(n AS INT) > 5;
SELECT id FROM extreme WHERE n RLIKE '^[0-9]$' AND CAST(n AS INT) < 5;
SELECT id FROM extreme WHERE i <> 0 AND 10 / i > 1;
WITH v (k) AS (SELECT 1 UNION ALL SELECT 2.5) SELECT k FROM v;
SELECT -9 >> 1, 1 + 2 || 'a', 2 * 3 DIV 4, 1 << 2 + 1, 1 IS DISTINCT FROM 2 AND false, -2147483648
"""

SPARK_QUERIES = [" ".join(query.split()) for query in _TEXT.split(";")]
