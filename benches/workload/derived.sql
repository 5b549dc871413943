-- Variations of the events table.
CREATE TABLE events_dict AS
SELECT * EXCLUDE (agent), arrow_cast(agent, 'Dictionary(Int32, Utf8)') AS agent FROM events;

CREATE TABLE events_small AS SELECT * FROM events WHERE id < 10000;

-- Strings of 1 KB, in the layout that has to copy them to gather them.
CREATE TABLE events_long AS
SELECT latency_ms, arrow_cast(repeat(payload, 10), 'Utf8') AS body FROM events WHERE id < 200000;

CREATE TABLE events_wide AS
SELECT latency_ms, url,
  bytes + 0 AS c0, bytes + 1 AS c1, bytes + 2 AS c2, bytes + 3 AS c3, bytes + 4 AS c4,
  bytes + 5 AS c5, bytes + 6 AS c6, bytes + 7 AS c7, bytes + 8 AS c8, bytes + 9 AS c9,
  bytes + 10 AS c10, bytes + 11 AS c11, bytes + 12 AS c12, bytes + 13 AS c13, bytes + 14 AS c14,
  bytes + 15 AS c15, bytes + 16 AS c16, bytes + 17 AS c17, bytes + 18 AS c18, bytes + 19 AS c19,
  bytes + 20 AS c20, bytes + 21 AS c21, bytes + 22 AS c22, bytes + 23 AS c23, bytes + 24 AS c24,
  bytes + 25 AS c25, bytes + 26 AS c26, bytes + 27 AS c27, bytes + 28 AS c28, bytes + 29 AS c29,
  bytes + 30 AS c30, bytes + 31 AS c31, bytes + 32 AS c32, bytes + 33 AS c33, bytes + 34 AS c34,
  bytes + 35 AS c35, bytes + 36 AS c36, bytes + 37 AS c37, bytes + 38 AS c38, bytes + 39 AS c39,
  bytes + 40 AS c40, bytes + 41 AS c41, bytes + 42 AS c42, bytes + 43 AS c43, bytes + 44 AS c44,
  bytes + 45 AS c45, bytes + 46 AS c46, bytes + 47 AS c47, bytes + 48 AS c48, bytes + 49 AS c49,
  bytes + 50 AS c50, bytes + 51 AS c51, bytes + 52 AS c52, bytes + 53 AS c53, bytes + 54 AS c54,
  bytes + 55 AS c55, bytes + 56 AS c56, bytes + 57 AS c57, bytes + 58 AS c58, bytes + 59 AS c59,
  bytes + 60 AS c60, bytes + 61 AS c61, bytes + 62 AS c62, bytes + 63 AS c63, bytes + 64 AS c64,
  bytes + 65 AS c65, bytes + 66 AS c66, bytes + 67 AS c67, bytes + 68 AS c68, bytes + 69 AS c69,
  bytes + 70 AS c70, bytes + 71 AS c71, bytes + 72 AS c72, bytes + 73 AS c73, bytes + 74 AS c74,
  bytes + 75 AS c75, bytes + 76 AS c76, bytes + 77 AS c77, bytes + 78 AS c78, bytes + 79 AS c79,
  bytes + 80 AS c80, bytes + 81 AS c81, bytes + 82 AS c82, bytes + 83 AS c83, bytes + 84 AS c84,
  bytes + 85 AS c85, bytes + 86 AS c86, bytes + 87 AS c87, bytes + 88 AS c88, bytes + 89 AS c89,
  bytes + 90 AS c90, bytes + 91 AS c91, bytes + 92 AS c92, bytes + 93 AS c93, bytes + 94 AS c94,
  bytes + 95 AS c95, bytes + 96 AS c96, bytes + 97 AS c97
FROM events WHERE id < 400000;
