package engine_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"penstock/engine"
)

// A scenario's steps each hold transactions, between "|". After each step, table
// t must equal the source's.
type scenario struct {
	name, setup string
	steps       []string
	copies      int // how many it may take in all; 0 means just the first
}

func play(t *testing.T, scenarios []scenario) {
	t.Parallel()
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			bothWays(t, s.setup, "tables: [{name: t}]", func(r *rig) {
				r.sync()
				r.same("t")
				for _, step := range s.steps {
					r.exec(strings.Split(step, "|")...)
					r.sync()
					r.same("t")
				}
				require.LessOrEqual(r, r.copies("t"), max(1, s.copies))
			})
		})
	}
}

const filledT = tableT + `INSERT INTO t VALUES (1, 0, large('a')), (2, 0, large('b')), (3, NULL, NULL);`

const partitionedT = `
	CREATE TABLE t (id int, part int, big text, PRIMARY KEY (id, part)) PARTITION BY LIST (part);
	CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1); CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2);
	ALTER TABLE t ALTER big SET STORAGE EXTERNAL; INSERT INTO t VALUES (1, 1, large('a')), (2, 2, large('b'));`

func TestChanges(t *testing.T) {
	play(t, []scenario{
		{name: "empty table", setup: tableT, steps: []string{"INSERT INTO t VALUES (1, 1, '')", "DELETE FROM t"}},
		{name: "unchanged value across flushes", setup: filledT, steps: []string{
			"UPDATE t SET n = 1 WHERE id = 1 | UPDATE t SET big = large('c') WHERE id = 2",
			"UPDATE t SET n = 2",
		}},
		{name: "unchanged value within a flush", setup: tableT, steps: []string{
			"INSERT INTO t VALUES (1, 0, large('a')); UPDATE t SET n = 1 | UPDATE t SET id = 2",
		}},
		{name: "unchanged value under a moving key", setup: filledT, steps: []string{
			"UPDATE t SET id = 7 WHERE id = 1 | UPDATE t SET id = 8 WHERE id = 7 | INSERT INTO t VALUES (1, 9, 'small')",
			"UPDATE t SET id = 9 WHERE id = 8; UPDATE t SET id = 8 WHERE id = 2; UPDATE t SET id = 2 WHERE id = 9",
		}},
		{name: "full identity", setup: filledT + "ALTER TABLE t REPLICA IDENTITY FULL", steps: []string{
			"UPDATE t SET n = 1 | UPDATE t SET id = id + 10 | DELETE FROM t WHERE id = 12",
		}},
		{name: "identity index as the key", setup: `
			CREATE TABLE t (id int, email text NOT NULL UNIQUE); INSERT INTO t VALUES (1, 'a'), (2, 'b');
			ALTER TABLE t REPLICA IDENTITY USING INDEX t_email_key`,
			steps: []string{"DELETE FROM t WHERE id = 1 | UPDATE t SET id = 5 | UPDATE t SET email = 'c'"}},
		{name: "key stored out of line", setup: `
			CREATE TABLE t (id text PRIMARY KEY, n int); ALTER TABLE t ALTER id SET STORAGE EXTERNAL;
			INSERT INTO t VALUES (repeat('k', 2500), 0)`,
			steps: []string{"UPDATE t SET n = 1", "DELETE FROM t"}},
		{name: "keys that are equal but not the same", setup: `
			CREATE TABLE t (id numeric, name text, PRIMARY KEY (name, id)); INSERT INTO t VALUES (1.0, 'a'), (1.0, 'A')`,
			steps: []string{"UPDATE t SET id = 1.00 WHERE name = 'a'"}},
		{name: "deleted and inserted again", setup: filledT, steps: []string{
			"DELETE FROM t WHERE id = 1 | INSERT INTO t VALUES (1, 5, 'new') | INSERT INTO t VALUES (4) | DELETE FROM t WHERE id = 4",
			"DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (1)",
		}},
		{name: "truncate", setup: filledT + "CREATE TABLE u (id int PRIMARY KEY)", steps: []string{
			"INSERT INTO t VALUES (4); TRUNCATE t, u; INSERT INTO t VALUES (2, 0, large('c')); UPDATE t SET n = 1",
			"UPDATE t SET n = 2", "TRUNCATE t",
		}},
		{name: "rolled back", setup: filledT, steps: []string{
			"BEGIN; INSERT INTO t VALUES (4); SAVEPOINT s; DELETE FROM t; ROLLBACK TO s; COMMIT | BEGIN; DELETE FROM t; ROLLBACK",
		}},
		{name: "partitions", setup: partitionedT, steps: []string{
			"UPDATE t SET id = id + 10 | UPDATE t SET part = 2 WHERE part = 1",
			"CREATE TABLE t3 PARTITION OF t FOR VALUES IN (3) | INSERT INTO t VALUES (3, 3, 'c')",
			"TRUNCATE t",
		}, copies: 2},
		{name: "vacuum full", setup: filledT, steps: []string{"VACUUM FULL t | UPDATE t SET n = 1"}},
		{name: "types", setup: `
			CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE DOMAIN price AS numeric(10, 2); CREATE TYPE pair AS (a int, b text);
			CREATE TABLE t (id int2 PRIMARY KEY, b bool, l int8, f float4, d float8, p price, n numeric, day date, at time,
			    ts timestamp, tz timestamptz, i interval, u uuid, j json, jb jsonb, raw bytea, m mood, c pair, ip inet,
			    bits varbit, r int4range, tags text[], ns int[], zoned timetz);
			INSERT INTO t VALUES (1, true, -9223372036854775808, 'NaN', '-0', -12.5, 1e-30, '0044-03-15 BC', '23:59:59.999999',
			    '1969-12-31 23:59:59.5', '12000-01-01 00:00+05:30', '1 mon -1 day', gen_random_uuid(), '{"a":  1}', '{"a": [1]}',
			    '\x00ff', 'ok', ROW(NULL, NULL), '10.0.0.1', B'001', '[1,5)', '{NULL,"NULL",""}', '{}', '24:00:00+05:30');
			INSERT INTO t VALUES (2)`,
			steps: []string{"UPDATE t SET id = id + 10"}},
	})
}

func TestInfiniteTimesBecomeExtremes(t *testing.T) {
	const insert = "INSERT INTO t VALUES (%d, 'infinity', '-infinity')"
	r := newRig(t, "CREATE TABLE t (id int PRIMARY KEY, at timestamp, day date);"+fmt.Sprintf(insert, 1), "")
	r.sync()
	r.exec(fmt.Sprintf(insert, 2))
	r.sync()
	r.holds("t", "SELECT id, '9999-12-31 23:59:59.999999', '0001-01-01' FROM t")
}

func TestBadValueFailsItsTableAlone(t *testing.T) {
	const setup = "CREATE TABLE t (id int PRIMARY KEY, price numeric(12, 2)); CREATE TABLE u (id int PRIMARY KEY); INSERT INTO t VALUES (1, 1);"
	for _, remedy := range []struct{ setting, query string }{
		{`on_bad_value: "null"`, "SELECT id, nullif(price, 'NaN') FROM t"},
		{"as_text: [price]", "TABLE t"},
	} {
		for _, path := range []string{"copy", "stream"} {
			t.Run(path+" "+remedy.setting, func(t *testing.T) {
				r := newRig(t, setup, "")
				if path == "stream" {
					r.sync()
				}
				r.exec("INSERT INTO t VALUES (7, 'NaN')", "INSERT INTO u VALUES (1)")
				r.refuses(`row id=7, column "price"`, "as_text")
				r.same("u")
				require.Equal(t, engine.Failed, r.status("t").State)

				r.exec("INSERT INTO t VALUES (8, 8)")
				r.settings = "tables: [{name: u}, {name: t, " + remedy.setting + "}]"
				r.sync()
				r.holds("t", remedy.query)
				require.Equal(t, engine.Streaming, r.status("t").State)
				require.Equal(t, remedy.query != "TABLE t", r.status("t").NulledValues > 0)
			})
		}
	}
}

func TestBadKeyFailsItsTableAlone(t *testing.T) {
	r := newRig(t, "CREATE TABLE t (id numeric(5, 2) PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY)", "")
	r.sync()
	r.exec("INSERT INTO t VALUES ('NaN'), (1); INSERT INTO u VALUES (1)")
	r.refuses(`column "id"`, "as_text")
	r.same("u")
	r.settings = "tables: [{name: t, as_text: [id]}]"
	r.sync()
	r.same("t")
}

func TestTablesWithoutAUsableKey(t *testing.T) {
	r := newRig(t, filledT+`CREATE TABLE k (a int); INSERT INTO k VALUES (1);
		CREATE TABLE d (id int PRIMARY KEY DEFERRABLE); INSERT INTO d VALUES (1), (2)`, "tables: [{name: t}, {name: k}]")
	r.refuses("public.k", "append_only")
	require.Equal(t, "0", r.db.Value(t, "SELECT count(*) FROM pg_publication"))

	r.settings = ""
	r.sync()
	r.exec("UPDATE k SET a = 2", "UPDATE d SET id = id + 1")
	for _, table := range []string{"k", "d"} {
		require.Equal(t, engine.Stopped, r.status(table).State)
		require.Contains(t, *r.status(table).Error, "try: ")
		require.NoDirExists(t, r.lake(table))
	}

	r.exec("ALTER TABLE k ADD PRIMARY KEY (a)")
	r.sync()
	r.same("t", "k")
}

func TestFlushRules(t *testing.T) {
	r := newRig(t, `
		CREATE TABLE by_rows (id int PRIMARY KEY, n int); CREATE TABLE by_time (id int PRIMARY KEY);
		CREATE TABLE by_bytes (id int PRIMARY KEY, big text)`, `
flush: {interval: 1h}
tables:
  - {name: by_rows, flush: {rows: 10}}
  - {name: by_time, flush: {interval: 100ms}}
  - {name: by_bytes, flush: {bytes: 8KiB}}`)
	r.start()
	r.sync()
	// Much is written, but little is left after deduplication.
	r.exec("INSERT INTO by_rows SELECT generate_series(1, 9)", "INSERT INTO by_bytes VALUES (1), (2)")
	for n := range 20 {
		r.exec(fmt.Sprintf("UPDATE by_rows SET n = %d; UPDATE by_bytes SET big = large('%d')", n, n%10))
	}
	r.exec("INSERT INTO by_time VALUES (1)")
	r.eventually("the time rule fires", func() bool { return r.status("by_time").Flushes[engine.ByTime] == 1 })
	require.EqualValues(t, 9, r.status("by_rows").PendingRows)
	require.EqualValues(t, 2, r.status("by_bytes").PendingRows)
	require.Empty(t, append(r.rows("by_rows"), r.rows("by_bytes")...))

	// A batch ends at a commit, however far past its rule that is.
	r.exec("INSERT INTO by_rows SELECT generate_series(10, 50)", "INSERT INTO by_bytes VALUES (3, large('a'))")
	r.eventually("the others fire", func() bool {
		return r.status("by_rows").PendingRows+r.status("by_bytes").PendingRows > 11 || len(r.rows("by_rows")) > 0
	})
	r.sync()
	r.same("by_rows", "by_time", "by_bytes")
	require.Equal(t, map[engine.Reason]int64{engine.ByTime: 0, engine.ByRows: 1, engine.ByBytes: 0}, r.status("by_rows").Flushes)
	require.Equal(t, map[engine.Reason]int64{engine.ByTime: 0, engine.ByRows: 0, engine.ByBytes: 1}, r.status("by_bytes").Flushes)

	r.exec("DELETE FROM by_rows WHERE id < 4")
	r.eventually("the change is read", func() bool { return r.status("by_rows").PendingRows == 3 })
	require.NoError(t, r.stop())
	r.same("by_rows")
	require.EqualValues(t, 1, r.status("by_rows").Flushes[engine.ByShutdown])
}

func TestTransactionLargerThanMemoryAndDisk(t *testing.T) {
	r := newRig(t, tableT, "buffer: {memory: 4MiB, disk: 16MiB}\nflush: {rows: 1000}")
	r.sync()
	r.exec(`INSERT INTO t SELECT i * 7919 % 10007, 0, (SELECT string_agg(md5(i || '' || j), '') FROM generate_series(1, 80) j)
		FROM generate_series(1, 10000) i; UPDATE t SET n = 1, id = -id WHERE id % 3 = 0`)
	r.sync()
	r.same("t")
	require.EqualValues(t, 1, r.status("t").Flushes[engine.ByRows])
	require.Equal(t, 1, r.copies("t"))
}
