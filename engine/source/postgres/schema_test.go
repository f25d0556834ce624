package postgres

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"penstock/engine"
)

const partitionedTable = `
	CREATE TABLE t (id int PRIMARY KEY, n int, big text) PARTITION BY RANGE (id);
	ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
	CREATE TABLE t0 PARTITION OF t FOR VALUES FROM (0) TO (10);
	CREATE TABLE t1 (big text, n int, id int NOT NULL);
	ALTER TABLE t ATTACH PARTITION t1 FOR VALUES FROM (10) TO (20);`

// script splits statements that are each to be a transaction.
func script(sql string) []string { return strings.Split(sql, " / ") }

func TestDrift(t *testing.T) {
	t.Parallel()
	newRig := reusing(t)
	const (
		plain = toastTable + "INSERT INTO t VALUES (1, 1, 'a');"
		small = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1);"
		parts = partitionedTable + "INSERT INTO t VALUES (1, 1, 'a'), (11, 1, 'b');"
		enums = `CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE pair AS (a int, m mood); CREATE TABLE t (id int PRIMARY KEY, p pair[])`
		third = "t2 FOR VALUES FROM (20) TO (30)"
		born  = "CREATE TABLE t2 PARTITION OF t FOR VALUES FROM (20) TO (30)"
	)
	for _, c := range []struct{ ddl, change, reason string }{
		{plain, "VACUUM FULL t / ANALYZE t / REINDEX TABLE CONCURRENTLY t", ""},
		{small, "VACUUM FULL t / TRUNCATE t", ""},
		{plain + "ALTER TABLE t ADD c int DEFAULT 7", "VACUUM FULL t", ""},
		{plain, "ALTER TABLE t ADD c int / ALTER TABLE t ALTER c SET DEFAULT 8 / ALTER TABLE t RENAME n TO m / ALTER TABLE t DROP big", ""},
		{plain, "ALTER TABLE t ALTER big TYPE varchar", ""},
		{plain, "ALTER TABLE t ADD c int DEFAULT 7 / ALTER TABLE t ALTER c DROP DEFAULT", `"c" was added`},
		{plain, "ALTER TABLE t ADD c float DEFAULT random()", `"c" was added`},
		{plain, "ALTER TABLE t ADD c int DEFAULT 7 / VACUUM FULL t", `"c" was added`},
		{plain + "ALTER TABLE t ADD g int GENERATED ALWAYS AS (n * 2) STORED", "ALTER TABLE t ALTER g DROP EXPRESSION", `"g" was added`},
		{plain, "ALTER TABLE t ALTER n TYPE bigint USING n * 100", `type of column "n"`},
		{plain, "ALTER TABLE t ALTER n TYPE int USING n + 1", "rewritten"},
		{small, "ALTER TABLE t ALTER n TYPE int USING n + 1", "rewritten"},
		{plain, "CREATE TABLE u (LIKE t INCLUDING ALL); DROP TABLE t; ALTER TABLE u RENAME TO t", "another table"},
		{plain, "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (n)", "key changed"},
		{plain, "ALTER PUBLICATION $p DROP TABLE t / ALTER PUBLICATION $p ADD TABLE t", "publication"},
		{plain, "ALTER PUBLICATION $p SET (publish = 'insert') / ALTER PUBLICATION $p SET (publish = 'insert, update, delete, truncate')", "publication"},
		{plain, "CREATE TABLE u (id int PRIMARY KEY) / ALTER PUBLICATION $p ADD TABLE u", ""},
		{enums, "ALTER TYPE mood ADD VALUE 'glad' BEFORE 'sad'", ""},
		{enums, "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", "enum"},
		{enums, "ALTER TYPE pair ADD ATTRIBUTE b int", "composite"},
		{parts, born + " / INSERT INTO t VALUES (21)", ""},
		{parts, "CREATE TABLE t2 (LIKE t INCLUDING ALL) / ALTER TABLE t ATTACH PARTITION " + third, ""},
		{parts, "CREATE TABLE t2 (LIKE t); INSERT INTO t2 VALUES (21); ALTER TABLE t ATTACH PARTITION " + third, "attached"},
		{parts, `CREATE TABLE t2 (LIKE t) PARTITION BY RANGE (id); CREATE TABLE t21 PARTITION OF t2 DEFAULT;
			INSERT INTO t2 VALUES (21) / ALTER TABLE t ATTACH PARTITION ` + third, "attached"},
		{parts, born + " / INSERT INTO t VALUES (21) / TRUNCATE t2", "attached"},
		{parts, "ALTER TABLE t DETACH PARTITION t0", "detached"},
		{parts, "ALTER TABLE t DETACH PARTITION t0 / ALTER TABLE t ATTACH PARTITION t0 FOR VALUES FROM (0) TO (10)", "detached"},
		{parts, "TRUNCATE t1", "truncated"},
		{parts, "ALTER TABLE t ADD c int", ""},
		{parts, "ALTER TABLE t ADD c int DEFAULT 7", `"c" was added`},
	} {
		t.Run(c.change, func(t *testing.T) {
			r := newRig(t, c.ddl, "t")
			require.NoError(t, r.Capture(t.Context(), r.tables))
			before := r.describeFirst()
			r.exec(script(strings.ReplaceAll(c.change, "$p", r.publication))...)
			after := r.describeFirst()
			require.NoError(t, firstError(before.Problem, after.Problem))
			if reason := r.Drift(before, after).Reason; c.reason == "" {
				require.Empty(t, reason)
			} else {
				require.Contains(t, reason, c.reason)
			}
		})
	}
}

// columnNumbers shows a layout as `id=1 n=2`, or as unsure.
func columnNumbers(layout engine.Layout) string {
	if layout.Unsure != "" {
		return "unsure"
	}
	var columns []string
	for _, column := range layout.Schema.Columns {
		_, number := parseColumnID(column.ID)
		columns = append(columns, fmt.Sprintf("%s=%d", column.Name, number))
	}
	return strings.Join(columns, " ")
}

// The stream is read only at the end, so the catalog is as far ahead as it can be.
func TestColumnsKeepTheirIdentity(t *testing.T) {
	t.Parallel()
	newRig := reusing(t)
	const ddl = "CREATE TABLE t (id serial PRIMARY KEY, a int, b int, old int); ALTER TABLE t DROP old"
	for steps, want := range map[string][]string{
		"w / +c / w / +d / w / +e": {"id=1 a=2 b=3", "id=1 a=2 b=3 c=5", "id=1 a=2 b=3 c=5 d=6"},
		"w / -a / w / -b / w":      {"id=1 a=2 b=3", "id=1 b=3", "id=1"},
		"w / a>x / w / x>y / w":    {"id=1 a=2 b=3", "id=1 x=2 b=3", "id=1 y=2 b=3"},
		"w / -b / +c / w":          {"id=1 a=2 b=3", "id=1 a=2 c=5"},
		"+c / w / -c / w":          {"id=1 a=2 b=3 c=5", "id=1 a=2 b=3"},
		"+c; w; -a; w":             {"id=1 a=2 b=3 c=5", "id=1 b=3 c=5"},
		"-a; +c; w":                {"id=1 b=3 c=5"},
		"w / ANALYZE t / w":        {"id=1 a=2 b=3"},
		"a>x; b>a; x>b / w":        {"id=1 b=2 a=3"},
		"w / DROP TABLE t":         {"id=1 a=2 b=3"},
		"-b; +b / w":               {"unsure"},
		"-b / +b / w / b>c":        {"unsure"},
		"+c / w / -c / +c":         {"unsure"},
		"ALTER TABLE t ALTER a TYPE int8 / w / a>ay": {"id=1 a=2 b=3"},
	} {
		t.Run(steps, func(t *testing.T) {
			r := newRig(t, ddl, "t")
			r.start()
			for _, transaction := range script(steps) {
				r.exec(expandSteps(transaction))
			}
			var got []string
			for _, layout := range r.drain().layouts {
				require.NoError(t, layout.Problem)
				got = append(got, columnNumbers(layout))
			}
			require.Equal(t, want, got)
		})
	}
}

// expandSteps knows w for a write, and +a, -a and a>b to add, drop and rename.
func expandSteps(transaction string) string {
	steps := strings.Split(transaction, "; ")
	for i, step := range steps {
		switch from, to, renames := strings.Cut(step, ">"); {
		case step == "w":
			steps[i] = "INSERT INTO t DEFAULT VALUES"
		case renames:
			steps[i] = "ALTER TABLE t RENAME " + from + " TO " + to
		case step[0] == '+':
			steps[i] = "ALTER TABLE t ADD " + step[1:] + " int"
		case step[0] == '-':
			steps[i] = "ALTER TABLE t DROP " + step[1:]
		}
	}
	return strings.Join(steps, "; ")
}

func TestSnapshotSettlesAnUnsureLayout(t *testing.T) {
	r := newRig(t, "CREATE TABLE t (id serial PRIMARY KEY, a int)", "t")
	r.start()
	r.exec(expandSteps("-a; +a"), expandSteps("w"))
	snap, err := r.Snapshot(t.Context(), r.tables)
	require.NoError(t, err)
	defer snap.Close()
	r.exec(expandSteps("w"))
	layouts := r.drain().layouts
	require.Len(t, layouts, 2)
	require.NotEmpty(t, layouts[0].Unsure)
	require.Equal(t, engine.Layout{Name: named("t"), Schema: snap.Plan(named("t")).Schema}, layouts[1])
}

func TestRenamedTable(t *testing.T) {
	r := newRig(t, toastTable, "t")
	r.start()
	r.exec("INSERT INTO t VALUES (1)", "ALTER TABLE t RENAME TO away", "INSERT INTO away VALUES (2)")
	require.Equal(t, []string{"t c 1|NULL|NULL"}, r.drain().events)
	requireProblem(t, r.describeFirst().Problem, "public.t does not exist", "create it")
	r.exec("ALTER TABLE away RENAME TO t")
	require.Contains(t, r.Drift(r.last[0], r.describeFirst()).Reason, "another name")
	r.snapshot()
	require.Empty(t, r.Drift(r.last[0], r.describeFirst()).Reason)
}

func TestPartitions(t *testing.T) {
	r := newRig(t, partitionedTable+"INSERT INTO t VALUES (1, 0, repeat('x', 10000)), (11, 0, 'b'); ALTER TABLE t REPLICA IDENTITY FULL", "t")
	listed, err := r.List(t.Context())
	require.NoError(t, err)
	require.Len(t, listed, 1)
	require.Equal(t, []string{"11|0|b", "1|0|<10000>"}, r.copyTable(r.start(), "t"))
	r.exec("UPDATE t SET id = 2 WHERE id = 1", "CREATE TABLE t2 PARTITION OF t FOR VALUES FROM (20) TO (30)",
		"UPDATE t SET id = 21 WHERE id = 11", "TRUNCATE t")
	require.Equal(t, []string{"t u 1|?|? > 2|0|?", "t d 11|?|?", "t c 21|0|b", "t t"}, r.drain().events)
}

func TestInheritanceChildrenAreTablesOfTheirOwn(t *testing.T) {
	r := newRig(t, toastTable+"CREATE TABLE child () INHERITS (t); INSERT INTO t VALUES (1); INSERT INTO child VALUES (2)", "t")
	require.Equal(t, []string{"1|NULL|NULL"}, r.copyTable(r.start(), "t"))
	r.exec("UPDATE t SET n = 1") // would fail if the keyless child were published
	require.Equal(t, []string{"t u 1|1|NULL"}, r.drain().events)
}

func TestGeneratedColumnsAreLeftOut(t *testing.T) {
	r := newRig(t, "CREATE TABLE t (id int PRIMARY KEY, g int GENERATED ALWAYS AS (id * 2) STORED, n int); INSERT INTO t (id, n) VALUES (1, 0)", "t")
	require.Equal(t, []string{"1|0"}, r.copyTable(r.start(), "t"))
	require.Equal(t, []string{`column "g" is generated, and is left out`}, r.describeFirst().Warnings)
	r.exec("UPDATE t SET n = 1")
	got := r.drain()
	require.Equal(t, []string{"t u 1|1"}, got.events)
	require.Equal(t, "id=1 n=3", columnNumbers(got.layouts[0]))

	r.exec("ALTER TABLE t REPLICA IDENTITY FULL")
	if r.serverVersion() >= 18 {
		requireProblem(t, r.describeFirst().Problem, "would make its updates fail", "REPLICA IDENTITY DEFAULT")
	}
	require.NoError(t, r.Capture(t.Context(), r.tables))
	r.exec("UPDATE t SET n = 2")
}

func TestOddNames(t *testing.T) {
	const name = `a.b'; "--\`
	r := newRig(t, `CREATE TABLE "a.b'; ""--\" ("k'""" text PRIMARY KEY, "A" int, a int)`, name)
	r.start()
	r.exec(`INSERT INTO "a.b'; ""--\" VALUES ('''\', 1, 2)`)
	require.Equal(t, []string{name + ` c '\|1|2`}, r.drain().events)
	require.Equal(t, []string{`'\|1|2`}, r.fetchAll(r.snapshot(), name))
}
