package engine_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"penstock/engine"
	"penstock/engine/enginetest"
	"penstock/engine/problem"
	"penstock/formats/change"
)

func TestGapsLeadToANewCopy(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func(*rig){
		"slot dropped": func(r *rig) { r.db.Exec(r, "SELECT pg_drop_replication_slot($1)", r.slot()) },
		"slot made again": func(r *rig) {
			slot := r.slot()
			r.db.Exec(r, "SELECT pg_drop_replication_slot($1)", slot)
			r.db.Exec(r, "SELECT pg_create_logical_replication_slot($1, 'pgoutput')", slot)
		},
		"slot advanced":       func(r *rig) { r.db.Exec(r, "SELECT pg_replication_slot_advance($1, pg_current_wal_lsn())", r.slot()) },
		"publication dropped": func(r *rig) { r.exec("DROP PUBLICATION "+r.slot(), "UPDATE t SET n = 7") },
		"table unpublished":   func(r *rig) { r.exec("ALTER PUBLICATION "+r.slot()+" DROP TABLE t", "UPDATE t SET n = 7") },
		"data directory lost": func(r *rig) { r.remove("data") },
		"log lost":            func(r *rig) { r.remove("data/wal") },
		"lake table lost":     func(r *rig) { r.remove("lake/public/t") },
		"lake table restored": func(r *rig) {
			r.remove("lake/public/t")
			require.NoError(r, os.Rename(filepath.Join(r.dir, "backup"), r.lake("t")))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, filledT, "")
			r.sync()
			require.NoError(t, os.CopyFS(filepath.Join(r.dir, "backup"), os.DirFS(r.lake("t"))))
			r.exec("INSERT INTO t VALUES (4)")
			r.sync()
			r.exec("DELETE FROM t WHERE id = 1")
			damage(r)
			r.sync()
			r.same("t")
			r.exec("UPDATE t SET n = 9")
			r.sync()
			r.same("t")
			require.Equal(t, 2, r.copies("t"))
			require.Regexp(t, "level=(WARN|ERROR)", r.logs.String())
		})
	}
}

func TestRecopyWaitsForAPersonIfAsked(t *testing.T) {
	r := newRig(t, filledT, "backfill: {recopy: ask}")
	r.sync()
	before := r.rows("t")
	r.exec("DELETE FROM t WHERE id = 1")
	r.db.Exec(t, "SELECT pg_drop_replication_slot($1)", r.slot())
	r.refuses("needs a new copy", "penstock table resync public.t")
	require.Equal(t, before, r.rows("t"))
	r.command(engine.Resync, "t")
	r.sync()
	r.same("t")
}

func TestUnknownSlotWaitsForAPerson(t *testing.T) {
	r := newRig(t, filledT, "")
	r.sync()
	r.remove("data")
	r.remove("lake")
	r.refuses("neither the data directory nor the destination knows it", "resync --all")
	r.command(engine.Resync)
	r.sync()
	r.same("t")
}

func TestAnotherSourceWaitsForAPerson(t *testing.T) {
	t.Parallel()
	for _, lost := range []string{"nothing", "data"} {
		t.Run(lost, func(t *testing.T) {
			r := newRig(t, filledT, "")
			r.sync()
			before := r.rows("t")
			r.remove(lost)
			r.db = enginetest.StartPostgres(t).Database(t)
			r.exec(tableT + "INSERT INTO t VALUES (9)")
			r.refuses("source", "resync --all")
			require.Equal(t, before, r.rows("t"))
			r.command(engine.Resync)
			r.sync()
			r.same("t")
		})
	}
}

func TestRestoredSourceWaitsForAPerson(t *testing.T) {
	t.Parallel()
	for name, since := range map[string]string{
		"still behind":         "",
		"overtaken by changes": "INSERT INTO t SELECT generate_series(100, 20000)",
		"overtaken by others":  "CREATE TABLE other AS SELECT generate_series(1, 50000)",
	} {
		t.Run(name, func(t *testing.T) {
			r := newLoneRig(t, filledT, "tables: [{name: t}]")
			server, image := r.db.Server, filepath.Join(r.dir, "image")
			r.sync()
			server.Stop()
			require.NoError(t, exec.Command("cp", "-a", server.Dir, image).Run())
			require.NoError(t, server.Start())
			r.exec("INSERT INTO t SELECT generate_series(10, 5000)")
			r.sync()
			server.Stop()
			require.NoError(t, os.RemoveAll(server.Dir))
			require.NoError(t, exec.Command("cp", "-a", image, server.Dir).Run())
			require.NoError(t, server.Start())
			r.exec(since)

			for range 2 {
				r.refuses("not in the history", "resync --all")
			}
			r.command(engine.Resync)
			r.sync()
			r.same("t")
		})
	}
}

func TestSourceRestarts(t *testing.T) {
	r := newLoneRig(t, filledT, "")
	r.start()
	r.sync()
	for _, restart := range []func(){r.db.Server.Stop, r.db.Server.Crash} {
		r.exec("UPDATE t SET n = n + 1")
		restart()
		require.NoError(t, r.db.Server.Start())
		r.exec("UPDATE t SET id = id + 10")
		r.eventually("a flush gets through", func() bool { return r.trySync() == nil })
		r.same("t")
	}
	require.Equal(t, 1, r.copies("t"))
}

func TestOpenTransactionsAreNotMissed(t *testing.T) {
	r := newLoneRig(t, filledT+"CREATE TABLE u (id int PRIMARY KEY)", "tables: [{name: t}]")
	r.sync()
	open := r.db.Connect(t)
	within := func(sql string) {
		_, err := open.Exec(t.Context(), sql)
		require.NoError(t, err)
	}
	within("BEGIN; INSERT INTO t VALUES (10); INSERT INTO u VALUES (1)")
	r.exec("INSERT INTO t VALUES (11)")
	r.sync()

	// A new table's copy waits for that transaction, and holds no other table back.
	r.settings = "flush: {interval: 50ms}"
	r.start()
	r.db.Await(t, "SELECT count(*) > 0 FROM pg_replication_slots WHERE temporary")
	r.exec("INSERT INTO t VALUES (12)")
	r.eventually("the other table is delivered", func() bool { return len(r.rows("t")) == 5 })
	within("COMMIT")
	r.sync()
	r.same("t", "u")
}

func TestIdleSlotFollowsTheServer(t *testing.T) {
	r := newRig(t, filledT+"CREATE TABLE other (a int)", "tables: [{name: t}]")
	r.start()
	r.sync()
	r.exec("INSERT INTO other SELECT generate_series(1, 10000)")
	r.awaitAcknowledged()
	require.Equal(t, map[engine.Reason]int64{engine.ByTime: 0, engine.ByRows: 0, engine.ByBytes: 0}, r.status("t").Flushes)
}

func (r *rig) awaitAcknowledged() {
	r.Helper()
	r.db.Await(r, "SELECT bool_and(confirmed_flush_lsn >= $1::text::pg_lsn) FROM pg_replication_slots WHERE database = current_database()",
		r.db.Value(r, "SELECT pg_current_wal_lsn()"))
}

func TestFailedDiskAcknowledgesNothing(t *testing.T) {
	t.Parallel()
	for name, kinds := range map[string][]errorfs.OpKind{
		"fsync": {errorfs.OpFileSync, errorfs.OpFileSyncData},
		"write": {errorfs.OpFileWrite, errorfs.OpFileWriteAt},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, filledT, "")
			r.sync()
			var failures atomic.Int32
			r.files = errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
				if strings.HasSuffix(op.Path, ".wal") && slices.Contains(kinds, op.Kind) && failures.Add(1) == 1 {
					return syscall.ENOSPC
				}
				return nil
			}))
			beforeCommit := r.db.Value(t, "UPDATE t SET n = 1 WHERE id = 1 RETURNING pg_current_wal_insert_lsn()")
			r.refuses("no space left", "free space")
			require.Equal(t, "1", r.db.Value(t, `SELECT count(*) FROM pg_replication_slots
				WHERE database = current_database() AND confirmed_flush_lsn <= $1::text::pg_lsn`, beforeCommit))
			r.sync()
			r.same("t")
			require.Equal(t, 1, r.copies("t"))
		})
	}
}

// interrupted lets a number of chunks be read, and fails the rest.
type interrupted struct {
	engine.Source
	allowed *atomic.Int32
}

func (s interrupted) Restart(ctx context.Context, tables []engine.Selection) (engine.Snapshot, error) {
	snapshot, err := s.Source.Restart(ctx, tables)
	return interruptedSnapshot{snapshot, s.allowed}, err
}

func (s interrupted) Snapshot(ctx context.Context, tables []engine.Selection) (engine.Snapshot, error) {
	snapshot, err := s.Source.Snapshot(ctx, tables)
	return interruptedSnapshot{snapshot, s.allowed}, err
}

type interruptedSnapshot struct {
	engine.Snapshot
	allowed *atomic.Int32
}

func (s interruptedSnapshot) Read(ctx context.Context, table change.TableName, chunk engine.Chunk, yield func(change.Row) error) error {
	if s.allowed.Add(-1) < 0 {
		return problem.New("interrupted").Remedy("again")
	}
	return s.Snapshot.Read(ctx, table, chunk, yield)
}

func TestCopyResumesWhileRowsMove(t *testing.T) {
	t.Parallel()
	for name, between := range map[string]string{"by chunk": "VACUUM (TRUNCATE false) t", "after a rewrite": "VACUUM FULL t"} {
		t.Run(name, func(t *testing.T) {
			// Nearly empty pages make several chunks of few rows, and leave room for rows to move into.
			r := newRig(t, tableT+`ALTER TABLE t SET (fillfactor = 10), ALTER big SET STORAGE EXTERNAL, ADD pad text;
				INSERT INTO t SELECT i, 0, CASE WHEN i % 100 = 0 THEN large(i::text) END, repeat('p', 500) FROM generate_series(1, 26000) i`,
				"backfill: {connections: 1}")
			var allowed atomic.Int32
			r.wrap = func(s engine.Source) engine.Source { return interrupted{s, &allowed} }
			for round := range 2 {
				allowed.Store(1)
				r.refuses("interrupted", "again")
				require.NoFileExists(t, filepath.Join(r.lake("t"), "metadata", "version-hint.text"))
				r.exec(fmt.Sprintf("DELETE FROM t WHERE id %% 7 = %d", round), between, "ALTER TABLE t SET (fillfactor = 100)",
					"UPDATE t SET n = n + 1, id = -id WHERE id % 300 = 0", "UPDATE t SET n = n + 1 WHERE id % 200 = 0 OR id % 11 = 0")
				if between == "VACUUM FULL t" {
					break
				}
			}
			const plenty = 100
			chunks := r.status("t").Copy.Chunks
			allowed.Store(plenty)
			r.sync()
			r.same("t")
			if between != "VACUUM FULL t" {
				require.EqualValues(t, chunks-2, plenty-allowed.Load())
			}
			r.exec("UPDATE t SET n = 0 WHERE id % 50 = 0")
			r.sync()
			r.same("t")
		})
	}
}

func TestDropRefusesWhileChangesAreUndelivered(t *testing.T) {
	r := newRig(t, filledT, "")
	r.sync()
	r.command(engine.Pause, "t")
	r.exec("UPDATE t SET n = 1")
	_, err := engine.Drop(t.Context(), r.options(), false)
	require.ErrorContains(t, err, "undelivered")
	r.sync()
	_, err = engine.Drop(t.Context(), r.options(), false)
	require.ErrorContains(t, err, "undelivered")
	_, err = engine.Drop(t.Context(), r.options(), true)
	require.NoError(t, err)
	require.Equal(t, "0", r.db.Value(t, "SELECT count(*) FROM pg_replication_slots WHERE database = current_database()"))
	require.NoDirExists(t, filepath.Join(r.dir, "data"))
	require.Len(t, r.rows("t"), 3)
}

func TestOneProcessADataDirectory(t *testing.T) {
	r := newRig(t, filledT, "")
	r.start()
	_, err := engine.Open(r.options())
	require.ErrorIs(t, err, engine.ErrLocked)
}

func TestMissingGrants(t *testing.T) {
	r := newRig(t, partitionedT+"CREATE PUBLICATION cdc FOR TABLE t WITH (publish_via_partition_root)", "")
	reader := r.db.Name + "_reader"
	r.exec("CREATE ROLE " + reader + " LOGIN REPLICATION")
	r.settings = fmt.Sprintf("source: {url: '%s?user=%s', publication: cdc}", r.db.URL, reader)
	r.refuses("may not read", "GRANT SELECT")
	r.exec("GRANT SELECT ON ALL TABLES IN SCHEMA public TO " + reader)
	r.sync()

	// A new partition has no grant, and its changes need none.
	r.exec("CREATE TABLE t3 PARTITION OF t FOR VALUES IN (3)", "INSERT INTO t VALUES (3, 3)")
	r.sync()
	r.same("t")
	require.Equal(t, 1, r.copies("t"))
}
