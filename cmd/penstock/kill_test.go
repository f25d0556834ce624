//go:build all

package main

import (
	"bytes"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"penstock/engine"
	"penstock/engine/enginetest"
)

// Half of the kills fall while pgbench_accounts is being copied, and half while
// it streams. Each waits for some progress first, so that none is wasted on
// start-up.
func TestReadersSeeTheSourceAfterKills(t *testing.T) {
	db := enginetest.StartPostgres(t).Database(t)
	pgbench := func(args ...string) *exec.Cmd {
		return exec.CommandContext(t.Context(), db.Server.Program("pgbench"), append(args, db.URL)...)
	}
	// Half-empty pages make several chunks.
	output, err := pgbench("--initialize", "--scale=5", "--fillfactor=25", "--quiet").CombinedOutput()
	require.NoError(t, err, string(output))
	writer := pgbench("--client=2", "--rate=400", "--time=900", "--no-vacuum")
	require.NoError(t, writer.Start())

	t.Chdir(t.TempDir())
	configure := func(copyRate string) {
		writeFile(t, "penstock.yaml", `
source: {url: "`+db.URL+`"}
destination: {url: lake}
buffer: {memory: 4MiB}
flush: {interval: 200ms, rows: 150}
backfill: {connections: 1, max_rate: `+copyRate+`}
tables:
  - {name: pgbench_history, append_only: true}
  - {name: pgbench_tellers, history: true}
  - {name: "pgbench_*"}`)
	}
	accounts := func() (s engine.TableStatus) {
		if r := invoke(t, "status", "--json"); r.code == exitDone {
			if status := currentStatus(t); status.Running && len(status.Tables) > 0 {
				return status.Tables[0]
			}
		}
		return s
	}
	random := rand.New(rand.NewPCG(1, 2))
	var logs bytes.Buffer
	killWhen := func(ready func(engine.TableStatus) bool, within time.Duration) {
		run := exec.Command(os.Args[0], "run")
		run.Env, run.Stderr = append(os.Environ(), asProgram+"=1"), &logs
		require.NoError(t, run.Start())
		deadline := time.Now().Add(2 * time.Minute)
		for !ready(accounts()) && time.Now().Before(deadline) {
			time.Sleep(20 * time.Millisecond)
		}
		time.Sleep(time.Duration(random.Int64N(int64(within))))
		require.NoError(t, run.Process.Kill())
		require.EqualError(t, run.Wait(), "signal: killed", logs.String())
		require.True(t, time.Now().Before(deadline), logs.String())
	}

	configure("8MiB/s")
	for kill := range 10 {
		killWhen(func(s engine.TableStatus) bool { return s.Copy != nil && s.Copy.ChunksDone >= kill/4 }, 700*time.Millisecond)
		require.Equal(t, engine.Copying, currentStatus(t).Tables[0].State)
	}
	configure("1GiB/s")
	for range 10 {
		started := time.Now()
		killWhen(func(s engine.TableStatus) bool { return s.LastFlush != nil && s.LastFlush.After(started) }, time.Second)
	}
	require.NoError(t, writer.Process.Kill())
	require.EqualError(t, writer.Wait(), "signal: killed", "pgbench wrote throughout")
	db.Await(t, "SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'pgbench'")
	succeed(t, "run", "--once")
	require.Contains(t, logs.String(), "resuming the copy")
	require.NotContains(t, logs.String(), "needs a new copy")

	names := []string{"pgbench_accounts", "pgbench_branches", "pgbench_tellers", "pgbench_history"}
	var tables []enginetest.Table
	for _, name := range names {
		tables = append(tables, enginetest.Table{Dir: filepath.Join("lake", "public", name)})
	}
	for reader, read := range enginetest.Readers {
		for i, rows := range read(t, tables...) {
			enginetest.RequireSameRows(t, db.Rows(t, "TABLE "+names[i]), rows)
			t.Logf("%s reads %d rows of %s, equal to the source", reader, len(rows), names[i])
		}
	}
	requireEachBalanceOnce(t, db)
}

// requireEachBalanceOnce replays the tellers' history: from each copied row on,
// its steps must be the very amounts that pgbench logged last for that teller.
func requireEachBalanceOnce(t *testing.T, db *enginetest.DB) {
	history := enginetest.ReadWithPyiceberg(t, enginetest.Table{
		Dir: "lake/public/pgbench_tellers__history", Columns: []string{"__cdc_sequence", "__cdc_operation", "tid", "tbalance"},
	})[0]
	db.Exec(t, "CREATE TABLE seen (sequence bigint PRIMARY KEY, op text, tid int, balance int)")
	_, err := db.Connect(t).PgConn().CopyFrom(t.Context(), strings.NewReader(strings.Join(history, "\n")), "COPY seen FROM STDIN")
	require.NoError(t, err)
	require.Equal(t, db.Rows(t, "SELECT tid FROM pgbench_tellers"), db.Rows(t, "SELECT tid FROM seen WHERE op = 'r'"))
	const steps = "SELECT tid, balance - lag(balance) OVER (PARTITION BY tid ORDER BY sequence) AS delta FROM seen"
	require.Empty(t, db.Rows(t, "SELECT * FROM ("+steps+") s WHERE delta IS NOT NULL EXCEPT ALL SELECT tid, delta FROM pgbench_history"))
	require.Equal(t, db.Rows(t, "SELECT tid, tbalance FROM pgbench_tellers"),
		db.Rows(t, "SELECT DISTINCT ON (tid) tid, balance FROM seen ORDER BY tid, sequence DESC"))
	t.Logf("history holds %d rows, each change once", len(history))
}
