package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"penstock/engine/enginetest"
)

// requireRefused requires check and run to give the same whole error.
func requireRefused(t *testing.T, url, lake, fact, try string) {
	t.Helper()
	for _, command := range []string{"check", "run"} {
		r := invoke(t, command, url, lake)
		r.requireError(t, exitFailed, fact, try)
		assert.Contains(t, r.stderr, nothingChanged)
	}
}

func TestAServerThatIsNotReady(t *testing.T) {
	t.Chdir(t.TempDir())
	server := enginetest.StartPostgres(t, "wal_level=replica")
	require.NoError(t, server.SetHBA("host all all 127.0.0.1/32 scram-sha-256"))
	db := server.Database(t)
	db.Exec(t, ordersTable+`CREATE ROLE app LOGIN REPLICATION PASSWORD 'another'`)

	requireRefused(t, urlAs(db, "app"), "lake", "password", "password")
	invoke(t, "init", urlAs(db, "app"), "lake").requireError(t, exitFailed, "password", "password")
	assert.NoFileExists(t, "penstock.yaml")
	requireRefused(t, urlAs(db, "postgres"), "lake", `wal_level is "replica"`, "ALTER SYSTEM SET wal_level = logical")
	assert.Equal(t, "0", madeAtSource(t, db))

	server.Stop()
	invoke(t, "check", urlAs(db, "postgres"), "lake").requireError(t, exitFailed, "cannot connect", "")
}

func TestAMissingGrant(t *testing.T) {
	db, _ := shop(t)
	db.Exec(t, `CREATE ROLE ungranted LOGIN REPLICATION`)
	url := urlAs(db, "ungranted")
	for _, command := range []string{"check", "run"} {
		invoke(t, command, url, "lake", "--table", "orders").requireError(t, exitFailed, "orders", "(GRANT|OWNER)")
	}
	assert.Equal(t, "0", madeAtSource(t, db))
}

func TestAnUnwritableFolder(t *testing.T) {
	db, url := shop(t)
	writeFile(t, "file", "") // not even root can make a folder in a file
	requireRefused(t, url, "file/lake", "file", "")
	for _, command := range []string{"check", "run"} {
		invoke(t, command, url, "lake", "--data-dir", "file/state").requireError(t, exitFailed, "file", "")
	}
	assert.Equal(t, "0", madeAtSource(t, db))
}

func TestASlotInUse(t *testing.T) {
	_, url := shop(t)
	start(t, url, "lake")
	invoke(t, "run", url, "lake", "--data-dir", "second", "--once").requireError(t, exitFailed, "in use", "")
	succeed(t, "flush")
}

func TestCheckReportsEverythingInOnePass(t *testing.T) {
	db, url := shop(t)
	db.Exec(t, `CREATE TABLE keyless (n int)`)
	writeFile(t, "file", "")
	r := invoke(t, "check", url, "file/lake", "--table", "keyless", "--table", "gone", "--table", "orders")
	for _, fact := range []string{"file", "keyless", "gone"} {
		r.requireError(t, exitFailed, fact, "")
	}
	assert.NotContains(t, r.stdout, "ok")
}
