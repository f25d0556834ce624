package postgres

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestUnusableTablesAreNeverPublished(t *testing.T) {
	t.Parallel()
	newRig := reusing(t)
	const unique = "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL UNIQUE, loose int UNIQUE, m int NOT NULL);"
	for _, c := range []struct {
		ddl, key, fact, remedy string
		mends                  bool // the remedy is SQL, and enough
	}{
		{"CREATE TABLE t (n int)", "", "has no primary key", "append_only", false},
		{"CREATE TABLE t (n int); ALTER TABLE t REPLICA IDENTITY FULL", "", "has no primary key", "ADD PRIMARY KEY", false},
		{"CREATE TABLE t (n int NOT NULL UNIQUE)", "", "has no primary key", "USING INDEX t_n_key", true},
		{"CREATE TABLE t (n int PRIMARY KEY DEFERRABLE)", "", "deferrable", "without DEFERRABLE", false},
		{"CREATE TABLE t (n int PRIMARY KEY DEFERRABLE); ALTER TABLE t REPLICA IDENTITY FULL", "", "deferrable", "without DEFERRABLE", false},
		{"CREATE UNLOGGED TABLE t (n int PRIMARY KEY)", "", "unlogged", "SET LOGGED", true},
		{"CREATE TABLE t (n int, g int GENERATED ALWAYS AS (n) STORED PRIMARY KEY)", "", "is generated", "primary_key", false},
		{unique + "ALTER TABLE t REPLICA IDENTITY NOTHING", "", "does not hold the key (id)", "IDENTITY DEFAULT", true},
		{unique + "ALTER TABLE t REPLICA IDENTITY USING INDEX t_n_key", "", "does not hold the key (id)", "IDENTITY DEFAULT", true},
		{unique, "n", "does not hold the key (n)", "USING INDEX t_n_key", true},
		{unique, "loose", "may be NULL", "SET NOT NULL", false},
		{unique + "CREATE UNIQUE INDEX ON t (m) WHERE m > 0", "m", "no unique index", "CREATE UNIQUE INDEX", true},
		{unique, "typo", "no column", "correct", false},
		{partitionedTable + "ALTER TABLE t1 REPLICA IDENTITY NOTHING", "", "identity of public.t1", "ALTER TABLE public.t1", true},
		{partitionedTable + "ALTER TABLE t1 SET UNLOGGED", "", "public.t1 is unlogged", "SET LOGGED", true},
		{"CREATE TABLE p (n int PRIMARY KEY) PARTITION BY LIST (n); CREATE TABLE t PARTITION OF p DEFAULT", "", "is a partition", "select public.p", false},
		{"CREATE TABLE p (n int); CREATE VIEW t AS TABLE p", "", "not an ordinary table", "select", false},
	} {
		t.Run(c.fact, func(t *testing.T) {
			r := newRig(t, c.ddl, "t")
			r.tables[0].Key = strings.Fields(c.key)
			remedy := requireProblem(t, r.describeFirst().Problem, c.fact, c.remedy)
			require.NoError(t, r.Capture(t.Context(), r.tables))
			require.Equal(t, "0", r.db.Value(t, "SELECT count(*) FROM pg_publication_rel"))
			if c.mends {
				r.exec(remedy)
				require.NoError(t, r.describeFirst().Problem)
			}
		})
	}
}

func TestFullIdentityGivesOldRowsAndKeepsTheKey(t *testing.T) {
	r := newRig(t, toastTable+"ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, NULL, repeat('x', 10000))", "t")
	r.start()
	r.exec("UPDATE t SET n = 1", "DELETE FROM t")
	got := r.drain()
	require.Equal(t, []string{"t u 1|NULL|<10000> > 1|1|?", "t d 1|1|<10000>"}, got.events)
	require.Equal(t, []int{0}, got.layouts[0].Schema.Key)
}

func TestChosenKey(t *testing.T) {
	r := newRig(t, `CREATE TABLE t (id int PRIMARY KEY, email text NOT NULL UNIQUE);
		ALTER TABLE t REPLICA IDENTITY USING INDEX t_email_key; INSERT INTO t VALUES (1, 'a')`, "t")
	r.tables[0].Key = []string{"email"}
	r.start()
	r.exec("UPDATE t SET email = 'b'", "ALTER TABLE t REPLICA IDENTITY DEFAULT", "DELETE FROM t")
	got := r.drain()
	require.Equal(t, []string{"t u ?|a > 1|b", "t d"}, got.events)
	require.Equal(t, []int{1}, got.layouts[0].Schema.Key)
	requireProblem(t, got.layouts[1].Problem, "did not hold its key", "resync")
}

func TestAppendOnlyTablesKeepTheirUpdates(t *testing.T) {
	r := newRig(t, "CREATE TABLE log (line text)", "log")
	r.tables[0].AppendOnly = true
	r.start()
	r.exec("INSERT INTO log VALUES ('x'), ('x')", "UPDATE log SET line = 'y'", "DELETE FROM log", "TRUNCATE log")
	got := r.drain()
	require.Equal(t, []string{"log c x", "log c x", "log t"}, got.events)
	require.Empty(t, got.layouts[0].Schema.Key)
}
