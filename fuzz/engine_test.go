package fuzz

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"penstock/engine"
	"penstock/engine/config"
	"penstock/formats/change"
)

func FuzzEngine(f *testing.F) {
	f.Add([]byte(seeded(0, 200)))
	f.Fuzz(func(t *testing.T, input []byte) { simulate(t, input[:min(len(input), 1000)]) })
}

func TestEngineFollowsTheModel(t *testing.T) {
	// A run mostly waits, so many share the processors.
	var runs errgroup.Group
	runs.SetLimit(16)
	for seed := range 100 {
		runs.Go(func() error {
			t.Run(fmt.Sprint(seed), func(t *testing.T) { simulate(t, seeded(seed, 2000)) })
			return nil
		})
	}
	require.NoError(t, runs.Wait())
}

func simulate(t *testing.T, s script) {
	history := s.choose(2) == 0
	cfg, err := config.Parse(fmt.Appendf(nil, `
source: {url: "postgres:///model"}
destination: {url: /lake}
data_dir: /data
flush: {rows: %d, interval: 1h}
defaults: {history: %t}`, 1+s.choose(60), history), "model.yaml")
	require.NoError(t, err)
	cfg.Buffer.MemoryBytes = 1 << (8 + s.choose(12)) // less than a config may ask for, to force spills

	m, from, to := newModel(&s), newSource(), &sink{tables: map[string]*sinkTable{}}
	opts := engine.Options{
		Config: cfg, Sink: to, FS: vfs.NewMem(), Log: slog.New(slog.DiscardHandler),
		NewSource: func(string) (engine.Source, error) { return from, nil },
	}
	var e *engine.Engine
	var stop func()
	start := func() {
		e, err = engine.Open(opts)
		require.NoError(t, err)
		ctx, cancel := context.WithCancel(context.Background())
		done := make(chan error, 1)
		go func() { done <- e.Run(ctx, false) }()
		stop = func() {
			cancel()
			require.NoError(t, <-done)
			require.NoError(t, e.Close())
		}
	}
	var events []event
	check := func() {
		require.NoError(t, e.Flush(t.Context()))
		requireReplica(t, to, m.rows)
		if history {
			requireHistory(t, to, events)
		}
	}
	command := func(action engine.Action) {
		_, err := e.Command(action, []string{"t"})
		require.NoError(t, err)
	}
	start()
	defer func() { stop() }()
	check()

	for len(s) > 0 {
		var transaction []event
		for range 1 + s.choose(6) {
			transaction = append(transaction, m.next(&s))
		}
		events = append(events, transaction...)
		from.commit(transaction, m.snapshot(), s.choose(30) == 1)
		switch s.choose(40) {
		case 1:
			stop()
			start()
		case 2, 3:
			to.failNext(fault(1 + s.choose(2)))
		case 4:
			command(engine.Pause)
		case 5:
			command(engine.Resync)
		case 6, 7, 8:
			command(engine.Stream)
			check()
		case 9, 10, 11, 12, 13, 14:
			time.Sleep(time.Duration(s.choose(40)) * time.Millisecond)
		}
	}
	command(engine.Stream)
	check()
}

func requireReplica(t *testing.T, to *sink, want map[string]row) {
	got := map[string]row{}
	require.NoError(t, to.Table(tableName, nil).Scan(t.Context(), func(r change.Row) error {
		got[decode(r)[1]] = decode(r)
		return nil
	}))
	require.Equal(t, want, got)
}

// requireHistory wants every event once, in order, with no cell left unchanged.
func requireHistory(t *testing.T, to *sink, events []event) {
	type entry struct {
		op  string
		row row
	}
	var want, got []entry
	for _, e := range events {
		want = append(want, entry{string(e.op), cmp.Or(e.whole, row{null, null, null})})
	}
	table := to.Table(change.TableName{Schema: "public", Table: "t__history"}, nil)
	checkpoint, err := table.Checkpoint(t.Context())
	require.NoError(t, err)
	cell := func(r change.Row, name string) change.Cell { return r.Cell(checkpoint.Schema.Named("__cdc_" + name)) }
	var rows []change.Row
	require.NoError(t, table.Scan(t.Context(), func(r change.Row) error {
		rows = append(rows, r)
		return nil
	}))
	slices.SortFunc(rows, func(a, b change.Row) int {
		return cmp.Compare(change.Int(cell(a, "sequence").Bytes), change.Int(cell(b, "sequence").Bytes))
	})
	for _, r := range rows {
		got = append(got, entry{text(cell(r, "operation")), decode(r)})
	}
	require.Equal(t, want, got)
}
