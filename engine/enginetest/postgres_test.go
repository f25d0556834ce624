package enginetest

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) { Main(m) }

func TestDatabaseTakesItsSlotsAlong(t *testing.T) {
	var name string
	t.Run("use", func(t *testing.T) {
		db := Database(t)
		name = db.Name
		db.Exec(t, "SELECT pg_create_logical_replication_slot('left_behind', 'pgoutput')")
		require.Equal(t, Rows{"1\t\\N", "2\t\\N"}, db.Rows(t, "VALUES (2, NULL), (1, NULL)"))
	})
	db := Database(t)
	require.Equal(t, "0", db.Value(t, "SELECT count(*) FROM pg_replication_slots"))
	require.Equal(t, "0", db.Value(t, "SELECT count(*) FROM pg_database WHERE datname = $1", name))
}

func TestServerKeepsDataAndTakesRules(t *testing.T) {
	pg := StartPostgres(t, "work_mem=7MB")
	db := pg.Database(t)
	require.Equal(t, "7MB", db.Value(t, "SHOW work_mem"))
	db.Exec(t, "CREATE ROLE app LOGIN PASSWORD 'right'")
	pg.Crash()
	require.NoError(t, pg.Start())
	certificate, err := pg.EnableTLS()
	require.NoError(t, err)
	require.NoError(t, pg.SetHBA("hostssl all app 127.0.0.1/32 scram-sha-256"))

	_, err = pgx.Connect(t.Context(), db.URL+"?user=app&password=right&sslmode=disable")
	require.Error(t, err)
	_, err = pgx.Connect(t.Context(), db.URL+"?user=app&password=wrong&sslmode=require")
	require.Error(t, err)
	conn, err := pgx.Connect(t.Context(), db.URL+"?user=app&password=right&sslmode=verify-full&sslrootcert="+certificate)
	require.NoError(t, err)
	require.NoError(t, conn.Close(t.Context()))
}

func TestCompareRowsCountsDuplicates(t *testing.T) {
	require.Empty(t, compareRows(Rows{"b", "a"}, Rows{"a", "b"}))
	require.Equal(t, "want 2 rows, got 2, with 2 differences:\nunexpected: a\nmissing:    b",
		compareRows(Rows{"a", "b"}, Rows{"a", "a"}))
}
