package postgres

import (
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"penstock/engine"
	"penstock/engine/config"
	"penstock/engine/enginetest"
	"penstock/engine/problem"
	"penstock/formats/change"
)

func TestCopyThenStream(t *testing.T) {
	r := newRig(t, toastTable+"CREATE TABLE u (id int PRIMARY KEY); INSERT INTO t VALUES (1, 0, repeat('x', 10000))", "t", "u")
	ctx := t.Context()
	server, err := r.Inspect(ctx)
	require.NoError(t, err)
	require.False(t, server.Started)
	listed, err := r.List(ctx)
	require.NoError(t, err)
	require.Equal(t, []change.TableName{named("t"), named("u")}, listed)
	require.Empty(t, r.Check(ctx))

	snap := r.start()
	r.exec("UPDATE t SET n = 1", "UPDATE t SET id = 2", "DELETE FROM t",
		"INSERT INTO t VALUES (3, NULL, 'small'); INSERT INTO u VALUES (1)")
	require.Equal(t, []string{"1|0|<10000>"}, r.copyTable(snap, "t"))
	require.Empty(t, r.copyTable(snap, "u"))
	r.exec("INSERT INTO t VALUES (4); TRUNCATE t, u; INSERT INTO t VALUES (5)")

	got := r.drain()
	require.Equal(t, []string{
		"t u 1|1|?", "t u 1|?|? > 2|1|?", "t d 2|?|?", "t c 3|NULL|small", "u c 1",
		"t c 4|NULL|NULL", "t t", "u t", "t c 5|NULL|NULL",
	}, got.events)
	require.Equal(t, []engine.Layout{{Name: named("t"), Schema: r.tables[0].Known}, {Name: named("u"), Schema: r.tables[1].Known}}, got.layouts)
	require.Empty(t, r.drain().events)

	started, err := r.Inspect(ctx)
	require.NoError(t, err)
	require.True(t, started.Started)
	require.Equal(t, server.Identity, started.Identity)
	dropped, err := r.Drop(ctx)
	require.NoError(t, err)
	require.Equal(t, []string{server.Stream, fmt.Sprintf("publication %q", r.publication), fmt.Sprintf("publication %q", r.insertPublication)}, dropped)
	dropped, err = r.Drop(ctx)
	require.NoError(t, err)
	require.Empty(t, dropped)
}

func TestPositionsDivideTransactionsExactly(t *testing.T) {
	r := newRig(t, toastTable, "t")
	r.start()
	early := r.db.Connect(t)
	_, err := early.Exec(t.Context(), "BEGIN; INSERT INTO t VALUES (1)")
	require.NoError(t, err)
	r.exec("INSERT INTO t VALUES (2)")
	require.Equal(t, []string{"t c 2|NULL|NULL"}, r.drain().events)
	acknowledged, err := parsePosition(r.at)
	require.NoError(t, err)
	require.Equal(t, acknowledged.lsn.String(), r.confirmed())

	_, err = early.Exec(t.Context(), "COMMIT; SET synchronous_commit = off")
	require.NoError(t, err)
	_, err = early.Exec(t.Context(), "INSERT INTO t VALUES (3)")
	require.NoError(t, err)
	undurable := &recorder{withhold: true}
	require.NoError(t, r.try(undurable))
	require.Equal(t, []string{"t c 1|NULL|NULL", "t c 3|NULL|NULL"}, undurable.events)
	require.Equal(t, acknowledged.lsn.String(), r.confirmed())

	r.at = undurable.begins[1]
	require.Equal(t, []string{"t c 3|NULL|NULL"}, r.drain().events)
}

func (r *rig) confirmed() string {
	return r.db.Value(r.t, "SELECT confirmed_flush_lsn::text FROM pg_replication_slots WHERE slot_name = $1", r.slot)
}

func TestLargeTransactionArrivesWithoutWhatItRolledBack(t *testing.T) {
	r := newRig(t, toastTable, "t")
	r.exec("ALTER DATABASE " + r.db.Name + " SET logical_decoding_work_mem = '64kB'")
	r.start()
	r.exec("BEGIN; INSERT INTO t SELECT generate_series(5001, 9000); ROLLBACK",
		`BEGIN; INSERT INTO t SELECT generate_series(1, 1000); SAVEPOINT s; INSERT INTO t SELECT generate_series(1001, 2000);
		 ROLLBACK TO s; INSERT INTO t SELECT generate_series(2001, 2010); COMMIT`)
	got := r.drain()
	require.Len(t, got.events, 1010)
	require.Len(t, got.begins, 1)
}

func TestIdleSlotMovesAndLetsTheServerStop(t *testing.T) {
	t.Parallel()
	r := ownServer(t)
	r.start()
	ended := r.follow(&recorder{})
	other := r.db.Server.Database(t)
	other.Exec(t, "CREATE TABLE noise AS SELECT generate_series(1, 10000)")
	written := other.Value(t, "SELECT pg_current_wal_lsn()::text")
	r.db.Await(t, "SELECT confirmed_flush_lsn >= $1::text::pg_lsn FROM pg_replication_slots", written)

	r.db.Server.Stop()
	err := <-ended
	require.Error(t, err)
	require.False(t, problem.Is(err))
	require.NotContains(t, r.db.Server.Log(), "immediate shutdown")
}

func TestStatusesGoOnWhileTheReceiverBlocks(t *testing.T) {
	t.Parallel()
	r := newRig(t, toastTable, "t")
	r.exec("ALTER DATABASE " + r.db.Name + " SET wal_sender_timeout = '2s'")
	r.start()
	r.exec("INSERT INTO t SELECT i, 0, repeat('x', 1000) FROM generate_series(1, 20000) i")
	var stall sync.Once
	to := &recorder{changed: func(change.Change) { stall.Do(func() { time.Sleep(4 * time.Second) }) }}
	require.NoError(t, r.try(to))
	require.Len(t, to.events, 20000)
}

// silencer relays connections to a server, and discards what it sends while silent.
type silencer struct {
	net.Listener
	silent atomic.Bool
}

func newSilencer(t *testing.T, port int) *silencer {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	s := &silencer{Listener: listener}
	go func() {
		for near, err := s.Accept(); err == nil; near, err = s.Accept() {
			far, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
			if err != nil {
				_ = near.Close()
				continue
			}
			go s.relay(far, near, &atomic.Bool{})
			go s.relay(near, far, &s.silent)
		}
	}()
	return s
}

func (s *silencer) relay(to, from net.Conn, silent *atomic.Bool) {
	buffer := make([]byte, 4096)
	for n, err := from.Read(buffer); err == nil; n, err = from.Read(buffer) {
		if !silent.Load() {
			_, _ = to.Write(buffer[:n])
		}
	}
	_ = to.Close()
}

func TestSilentLinkIsGivenUp(t *testing.T) {
	t.Parallel()
	db := enginetest.Database(t)
	db.Exec(t, toastTable+"ALTER DATABASE "+db.Name+" SET wal_sender_timeout = '5s'")
	link := newSilencer(t, db.Server.Port)
	r := rigOn(t, db, config.Source{URL: fmt.Sprintf("postgres://postgres@%s/%s", link.Addr(), db.Name)}, "t")
	r.start().Close()
	r.exec("CREATE TABLE noise ()")
	flowing := make(chan struct{})
	signal := sync.OnceFunc(func() { close(flowing) })
	ended := r.follow(&recorder{withhold: true, committed: func(change.Position) { signal() }})
	<-flowing
	link.silent.Store(true)
	r.exec("INSERT INTO t VALUES (1)")
	requireTransient(t, <-ended, "has not answered")
	link.silent.Store(false)
	require.Equal(t, []string{"t c 1|NULL|NULL"}, r.drain().events)
}
