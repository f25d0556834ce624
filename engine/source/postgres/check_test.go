package postgres

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"penstock/engine/config"
	"penstock/engine/enginetest"
	"penstock/engine/problem"
)

func TestOrdinaryUserIsToldEachGrant(t *testing.T) {
	db := enginetest.Database(t)
	user, owner := "reader_"+db.Name, "owner_"+db.Name
	db.Exec(t, partitionedTable+fmt.Sprintf(`CREATE ROLE %s LOGIN; CREATE ROLE %[2]s; INSERT INTO t VALUES (1);
		REVOKE ALL ON SCHEMA public FROM public; ALTER TABLE t OWNER TO %[2]s; ALTER TABLE t0 ENABLE ROW LEVEL SECURITY`, user, owner))
	r := rigOn(t, db, config.Source{URL: strings.Replace(db.URL, "postgres@", user+"@", 1)}, "t")
	mend := func(err error, fact, remedy string) {
		t.Helper()
		sql, _, _ := strings.Cut(requireProblem(t, err, fact, remedy), "  or")
		r.exec(sql)
	}
	_, err := r.Inspect(t.Context())
	require.NoError(t, err)
	errs := r.Check(t.Context())
	require.Len(t, errs, 2)
	mend(errs[0], "may not replicate", "REPLICATION")
	mend(errs[1], "may not create a publication", "GRANT CREATE")
	mend(r.describeFirst().Unreadable, "may not read public.t", "GRANT SELECT ON public.t1")
	mend(r.describeFirst().Unreadable, "row-level security", "BYPASSRLS")
	mend(r.describeFirst().Problem, "only the owner", "GRANT "+owner)
	require.Empty(t, r.problems(r.tables))

	snap := r.start()
	r.exec("INSERT INTO t VALUES (2)")
	require.Equal(t, []string{"1|NULL|NULL"}, r.copyTable(snap, "t"))
	require.Equal(t, []string{"t c 2|NULL|NULL"}, r.drain().events)

	// A policy that comes into force during a copy is an error, not an empty table.
	r.exec("ALTER ROLE " + user + " NOBYPASSRLS")
	requireProblem(t, snap.Read(t.Context(), named("t"), snap.Plan(named("t")).Chunks[0], discard), "row-level security", "penstock check")
	_, err = r.Drop(t.Context())
	require.NoError(t, err)
}

func TestServerSettings(t *testing.T) {
	t.Parallel()
	r := ownServer(t, "wal_level=replica", "max_replication_slots=0", "max_wal_senders=0")
	_, err := r.Inspect(t.Context())
	require.NoError(t, err)
	errs := r.Check(t.Context())
	require.Len(t, errs, 3)
	requireProblem(t, errs[0], `wal_level is "replica", and change capture needs "logical"`, "ALTER SYSTEM SET wal_level = logical;")
	requireProblem(t, errs[1], "max_wal_senders is 0", "raise max_wal_senders")
	requireProblem(t, errs[2], "every replication slot is taken", "raise max_replication_slots")

	r.exec("CREATE ROLE rds_superuser")
	requireProblem(t, r.Check(t.Context())[0], "wal_level", "rds.logical_replication")
}

func TestPasswordsAndTLS(t *testing.T) {
	t.Parallel()
	server := enginetest.StartPostgres(t)
	db := server.Database(t)
	db.Exec(t, filledTable+"CREATE ROLE app LOGIN SUPERUSER PASSWORD 'right-secret'")
	root, err := server.EnableTLS()
	require.NoError(t, err)
	require.NoError(t, server.SetHBA("hostssl all all 127.0.0.1/32 scram-sha-256"))
	connect := func(password, database, options string) *rig {
		return rigOn(t, db, config.Source{URL: fmt.Sprintf("postgres://app:%s@127.0.0.1:%d/%s?%s", password, server.Port, database, options)}, "t")
	}
	refused := func(r *rig, fact, remedy string) {
		t.Helper()
		_, err := r.Inspect(t.Context())
		requireProblem(t, err, fact, remedy)
		require.NotContains(t, problem.Line(err), "secret")
	}
	refused(connect("wrong-secret", db.Name, ""), "password authentication failed", "correct the password")
	refused(connect("right-secret", "nowhere", ""), `database "nowhere" does not exist`, "correct the database")
	refused(connect("right-secret", db.Name, "sslmode=disable"), "pg_hba.conf", "sslmode")
	refused(connect("right-secret", db.Name, "sslmode=verify-full"), "certificate", "sslrootcert")
	refused(connect("right-secret", db.Name, "sslmdoe=require"), "sslmdoe", "URL")

	r := connect("right-secret", db.Name, "sslmode=verify-full&keepalives_idle=30&gssencmode=disable&ssl_min_protocol_version=TLSv1.2&sslrootcert="+root)
	r.chunkBytes = 64 << 10
	require.Equal(t, r.sourceRows("TABLE t"), r.copyTable(r.start(), "t"))
	r.exec("UPDATE t SET n = 1", "INSERT INTO t VALUES (0, 0, repeat('x', 6000000))")
	events := r.drain().events
	require.Len(t, events, 5001)
	require.Equal(t, "t c 0|0|<6000000>", events[5000])

	server.Stop()
	_, err = connect("right-secret", db.Name, "").Inspect(t.Context())
	requireTransient(t, err, "cannot connect to 127.0.0.1")
	require.NotContains(t, err.Error(), "\n")
}

func TestBadURLsKeepTheirPasswords(t *testing.T) {
	for _, url := range []string{
		"postgres://u:secret@h:port/db", "postgres://u:sec/secret@h/db", "postgres://u:1/secret@h/db", "postgres://u:a@secret@h/db",
		"postgres://u:%secret@h/db", "postgres://u:secret@h/db?sslmode=maybe", "postgres://h/db?password=secret&connect_timeout=x",
		"postgres://u:secret@h/db?sslmode=verify-ca&sslrootcert=/no/such/file", "postgres://u:secret@h/db?sslcrl=revoked.pem",
	} {
		_, err := New(config.Source{URL: url}, "shop", slog.New(slog.DiscardHandler))
		require.Error(t, err, url)
		require.True(t, problem.Of(err).Usage, url)
		require.NotContains(t, problem.Line(err), "secret")
	}
}

func TestCommitThatAwaitsAStandby(t *testing.T) {
	t.Parallel()
	r := ownServer(t)
	r.start()
	r.exec("ALTER SYSTEM SET synchronous_standby_names = 'absent'", "SELECT pg_reload_conf()")
	r.db.Await(t, "SELECT current_setting('synchronous_standby_names') = 'absent'")
	r.exec("CHECKPOINT") // by which the checkpointer has told other sessions to wait
	stalled := r.db.Connect(t).PgConn()
	result := stalled.Exec(t.Context(), "SET synchronous_commit = on; ALTER TABLE t DROP big, ADD big text; INSERT INTO t VALUES (1, 0, 'new')")
	r.db.Await(t, "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'")

	// Now does not wait, and the catalog cannot yet vouch for the columns.
	got := r.drain()
	require.Equal(t, []string{"t c 1|0|new"}, got.events)
	require.NotEmpty(t, got.layouts[0].Unsure)
	r.exec("ALTER SYSTEM RESET synchronous_standby_names", "SELECT pg_reload_conf()")
	require.NoError(t, result.Close())
}
