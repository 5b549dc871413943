CREATE TABLE attributes AS
SELECT value AS id, CASE WHEN value % 3 = 0 THEN 'n/a' ELSE CAST(value AS VARCHAR) END AS text
FROM range(100000);

-- Stock DataFusion fails here: it runs the cast first, and 'n/a' is no number.
SELECT count(*) AS large FROM attributes WHERE text ~ '^[0-9]+$' AND CAST(text AS INT) > 99000;

-- A join is a guard too. Only the numeric attributes are listed here.
CREATE TABLE numeric AS SELECT value AS id FROM range(100000) WHERE value % 3 > 0;
SELECT count(*) AS small FROM attributes JOIN numeric USING (id) WHERE CAST(text AS INT) < 500;

-- Without a guard, try gives NULL, and try_error says why.
SELECT text, try(CAST(text AS INT)) AS number, try_error(CAST(text AS INT)) AS reason FROM attributes WHERE id IN (2, 3);

-- Rules in a table. The join indexes the 2,000 patterns, and does not try them all on each row.
CREATE TABLE rules AS SELECT value AS rule, (value * 50) || '_' AS pattern FROM range(2000);
SELECT count(*) AS hits, count(DISTINCT rule) AS fired FROM attributes JOIN rules ON text LIKE pattern;

-- The slow argument is written first. See `place` and `evaluated` for where it ended up.
SET datafusion.explain.analyze_categories = 'none';
EXPLAIN ANALYZE SELECT id FROM attributes WHERE md5(text) > '1' AND text LIKE '%777%';
