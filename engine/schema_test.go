package engine_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"penstock/engine"
)

func TestSchemaChangesInPlace(t *testing.T) {
	play(t, []scenario{
		{name: "add", setup: filledT, steps: []string{
			"ALTER TABLE t ADD c int",
			"UPDATE t SET c = 1 WHERE id = 1 | ALTER TABLE t ADD d text | UPDATE t SET d = 'x' WHERE id = 2 | ALTER TABLE t ADD e int",
			"UPDATE t SET n = 1; ALTER TABLE t ADD f int; UPDATE t SET f = 1 WHERE id = 1",
		}},
		{name: "rename", setup: filledT, steps: []string{
			"ALTER TABLE t RENAME n TO m | UPDATE t SET m = 5 WHERE id = 1",
			"ALTER TABLE t RENAME id TO pk; ALTER TABLE t RENAME big TO huge",
			"UPDATE t SET m = 6",
		}},
		{name: "swap names", setup: "CREATE TABLE t (id int PRIMARY KEY, a int, b int); INSERT INTO t VALUES (1, 1, 2), (2, 3, 4)", steps: []string{
			"ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME x TO b | UPDATE t SET a = 9 WHERE id = 1",
		}},
		{name: "widen", setup: "CREATE TABLE t (id numeric(4) PRIMARY KEY, p numeric(5, 2), s varchar(2)); INSERT INTO t VALUES (1, -1.5, 'a'), (2, 2, 'b')",
			steps: []string{
				"ALTER TABLE t ALTER p TYPE numeric(30, 2), ALTER s TYPE text, ALTER id TYPE numeric(20) | INSERT INTO t VALUES (1e15, 1e25, 'long')",
				"UPDATE t SET p = 0 WHERE id = 1",
			}},
		{name: "drop", setup: filledT, steps: []string{"UPDATE t SET n = 1 | ALTER TABLE t DROP n | UPDATE t SET id = 9 WHERE id = 1"}},
		{name: "new enum label", setup: "CREATE TYPE e AS ENUM ('a'); CREATE TABLE t (id int PRIMARY KEY, e e); INSERT INTO t VALUES (1, 'a')",
			steps: []string{"ALTER TYPE e ADD VALUE 'b' | INSERT INTO t VALUES (2, 'b')"}},
		{name: "column that only text can carry", setup: filledT, steps: []string{"ALTER TABLE t ADD p point | UPDATE t SET p = '(1,2)' WHERE id = 1"}},
		{name: "generated column", setup: filledT + "ALTER TABLE t ADD g int GENERATED ALWAYS AS (n * 2) STORED", steps: []string{"UPDATE t SET n = 4"}},
	})
}

func TestSchemaChangesByANewCopy(t *testing.T) {
	scenarios := []scenario{
		{name: "constant default", setup: filledT, steps: []string{"ALTER TABLE t ADD c int DEFAULT 7 | ALTER TABLE t ALTER c SET DEFAULT 8 | INSERT INTO t VALUES (4, 0, '', NULL)"}},
		{name: "volatile default", setup: filledT, steps: []string{"ALTER TABLE t ADD c float8 DEFAULT random()"}},
		{name: "drop and add again", setup: filledT, steps: []string{"ALTER TABLE t DROP big | ALTER TABLE t ADD big text | UPDATE t SET big = 'x' WHERE id = 2"}},
		{name: "new type", setup: filledT, steps: []string{"UPDATE t SET n = 1 | ALTER TABLE t ALTER n TYPE bigint USING n * 100, ALTER id TYPE bigint | INSERT INTO t VALUES (1e12)"}},
		{name: "rewrite to the same type", setup: filledT, steps: []string{"ALTER TABLE t ALTER n TYPE int USING n + 1"}},
		{name: "new key", setup: filledT, steps: []string{"UPDATE t SET n = id; ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (n) | UPDATE t SET id = 0"}},
		{name: "swapped table", setup: filledT, steps: []string{
			"CREATE TABLE fresh (id int PRIMARY KEY, big text); INSERT INTO fresh VALUES (8, 'x') | DROP TABLE t; ALTER TABLE fresh RENAME TO t | INSERT INTO t VALUES (9)",
		}},
		{name: "renamed enum label", setup: "CREATE TYPE e AS ENUM ('a'); CREATE TABLE t (id int PRIMARY KEY, e e); INSERT INTO t VALUES (1, 'a')",
			steps: []string{"ALTER TYPE e RENAME VALUE 'a' TO 'b'"}},
		{name: "attached partition", setup: partitionedT, steps: []string{
			"CREATE TABLE t3 (LIKE t); INSERT INTO t3 VALUES (3, 3, 'c') | ALTER TABLE t ATTACH PARTITION t3 FOR VALUES IN (3)",
		}},
		{name: "detached partition", setup: partitionedT, steps: []string{"ALTER TABLE t DETACH PARTITION t1"}},
		{name: "truncated partition", setup: partitionedT, steps: []string{"TRUNCATE t2"}},
	}
	for i := range scenarios {
		scenarios[i].steps, scenarios[i].copies = append(scenarios[i].steps, "DELETE FROM t WHERE id = 1"), 2
	}
	play(t, scenarios)
}

func TestNewTablesAreFound(t *testing.T) {
	bothWays(t, filledT, "tables: [{name: 't*'}]", func(r *rig) {
		r.sync()
		r.exec("CREATE TABLE two (id int PRIMARY KEY); CREATE TABLE other (id int PRIMARY KEY); INSERT INTO two VALUES (1)")
		r.sync()
		r.exec("INSERT INTO two VALUES (2)")
		r.sync()
		r.same("t", "two")
		require.NoDirExists(r, r.lake("other"))

		r.exec("INSERT INTO two VALUES (3)", "DROP TABLE two")
		r.sync()
		r.holds("two", "VALUES (1), (2), (3)")
		require.Equal(r, engine.Stopped, r.status("two").State)
	})
}

func TestTableThatGoesAwayKeepsItsLastChanges(t *testing.T) {
	t.Parallel()
	for _, ddl := range []string{"DROP TABLE t", "ALTER TABLE t RENAME TO archive"} {
		t.Run(ddl, func(t *testing.T) {
			r := newRig(t, filledT+"CREATE TABLE u (id int PRIMARY KEY)", "tables: [{name: t}, {name: u}]")
			r.sync()
			r.exec("UPDATE t SET n = 1")
			last := r.db.Rows(t, "TABLE t")
			r.exec(ddl, "INSERT INTO u VALUES (1)")
			r.refuses("does not exist", "config")
			require.Equal(t, last, r.rows("t"))
			r.same("u")

			r.exec("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (5)")
			r.sync()
			r.same("t")
		})
	}
}

func TestDroppedColumns(t *testing.T) {
	r := newRig(t, filledT, "")
	r.sync()
	r.exec("ALTER TABLE t DROP n")
	r.sync()
	r.holds("t", "VALUES (1, 0), (2, 0), (3, NULL)", "id", "n")

	r.settings = "defaults: {drop_deleted_columns: {after: 1h}}"
	r.sync()
	r.hasColumns("t", "id int, n int, big string")

	// The wait counts from when the column was found gone, two runs ago.
	r.settings = "defaults: {drop_deleted_columns: {after: 1ms}}"
	r.sync()
	r.hasColumns("t", "id int, big string")
	r.same("t")
	require.Equal(t, 1, r.copies("t"))
	require.Positive(t, r.status("t").Flushes[engine.BySchema])
}

// shuffler makes random changes to table t and its columns.
type shuffler struct {
	*rand.Rand
	columns []string // all are integers
	made    int
}

func (s *shuffler) pick() string { return s.columns[s.IntN(len(s.columns))] }

// name sometimes gives one that a dropped column had.
func (s *shuffler) name() string {
	if old := fmt.Sprint("c", s.IntN(s.made+1)); s.IntN(3) == 0 && !slices.Contains(s.columns, old) {
		return old
	}
	s.made++
	return fmt.Sprint("c", s.made)
}

func (s *shuffler) write() string {
	id := s.IntN(30)
	return []string{
		fmt.Sprintf("INSERT INTO t (id, big, %s) VALUES (%d, large('%d'), %d) ON CONFLICT DO NOTHING", s.pick(), id, s.IntN(99), s.IntN(99)),
		fmt.Sprintf("UPDATE t SET %s = %d WHERE id %% 4 = %d", s.pick(), s.IntN(99), id%4),
		fmt.Sprintf("UPDATE t SET id = %d WHERE id = %d AND NOT EXISTS (SELECT FROM t WHERE id = %[1]d)", s.IntN(30), id),
		fmt.Sprintf("DELETE FROM t WHERE id = %d", id),
	}[s.IntN(7)%4]
}

func (s *shuffler) alter() string {
	column := s.pick()
	switch i := slices.Index(s.columns, column); s.IntN(9) {
	case 0, 1, 2:
		s.columns = append(s.columns, s.name())
		return fmt.Sprintf("ALTER TABLE t ADD %s int %s", s.columns[len(s.columns)-1], []string{"", "", "", "DEFAULT 7", "DEFAULT random() * 9"}[s.IntN(5)])
	case 3, 4:
		s.columns[i] = s.name()
		return fmt.Sprintf("ALTER TABLE t RENAME %s TO %s", column, s.columns[i])
	case 5, 6:
		if len(s.columns) > 1 {
			s.columns = slices.Delete(s.columns, i, i+1)
			return "ALTER TABLE t DROP " + column
		}
		return "TRUNCATE t"
	case 7:
		return fmt.Sprintf("ALTER TABLE t ALTER %s TYPE %s USING %[1]s + 1", column, []string{"int", "bigint"}[s.IntN(2)])
	default:
		other := s.pick()
		if other == column {
			return "CLUSTER t USING t_pkey"
		}
		return fmt.Sprintf("ALTER TABLE t RENAME %s TO swap; ALTER TABLE t RENAME %s TO %[1]s; ALTER TABLE t RENAME swap TO %[2]s", column, other)
	}
}

func TestRandomSchemaChangesWritesAndRestarts(t *testing.T) {
	t.Parallel()
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r := newRig(t, filledT, fmt.Sprintf("flush: {rows: 5}\ndefaults: {history: %t}", seed%2 == 0))
			s := shuffler{Rand: rand.New(rand.NewPCG(seed, 0)), columns: []string{"n"}}
			r.sync()
			for range 120 {
				switch roll := s.IntN(100); {
				case roll < 6 && r.engine == nil:
					r.start()
				case roll < 6:
					require.NoError(t, r.stop())
				case roll < 14:
					r.sync()
					r.same("t")
				default:
					transaction := []string{s.write()}
					if roll < 28 {
						transaction = append(transaction, s.alter(), s.write())[s.IntN(2) : 2+s.IntN(2)]
					}
					fmt.Fprintln(&r.logs, transaction)
					r.exec(strings.Join(transaction, "; "))
				}
			}
			r.sync()
			r.same("t")
		})
	}
}

var seeds = flag.Int("seeds", 8, "how many seeds the random tests try")
