package postgres

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"penstock/engine"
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
	require.Empty(t, r.Check(ctx, r.tables))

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
