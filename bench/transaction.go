package main

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/apache/iceberg-go/table"
	"github.com/jackc/pgx/v5"

	"penstock/bench/harness"
)

const payloadBytes = 1000

var blobColumns = []harness.Column{{Name: "id", SQL: "id"}, {Name: "payload", SQL: "encode(payload, 'hex')"}}

// blobs is how many rows the large transaction inserts: 1.2 GB by default.
func (o options) blobs() int {
	return o.rows / 5 * 3
}

// largeTransaction is the worst case for memory: nothing in it can be folded,
// compressed, or flushed early, and its keys come in no order.
func (b *bench) largeTransaction(ctx context.Context) error {
	if err := b.Exec(ctx, "CREATE TABLE blobs (id uuid PRIMARY KEY, payload bytea NOT NULL) WITH (autovacuum_enabled = off)"); err != nil {
		return err
	}
	pipelines := make([]pipeline, b.repeats)
	for i := range pipelines {
		var err error
		if pipelines[i], err = b.newPipeline(""); err != nil {
			return err
		}
		if err := b.runOnce(ctx, "", pipelines[i]); err != nil {
			return err
		}
	}
	progress("inserting %d rows of %d bytes in one transaction", b.blobs(), payloadBytes)
	if err := b.insertBlobs(ctx); err != nil {
		return err
	}
	for _, p := range pipelines {
		if err := b.deliverInOneFlush(ctx, p); err != nil {
			return err
		}
	}
	progress("checking the lakes")
	for _, p := range pipelines {
		if _, err := b.Check(ctx, p.lake(), "blobs", blobColumns); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) insertBlobs(ctx context.Context) error {
	random := rand.NewChaCha8([32]byte{})
	row := make([]byte, 16+payloadBytes)
	_, err := b.Conn.CopyFrom(ctx, pgx.Identifier{"blobs"}, []string{"id", "payload"}, pgx.CopyFromSlice(b.blobs(), func(int) ([]any, error) {
		_, err := random.Read(row)
		return []any{[16]byte(row), row[16:]}, err
	}))
	if err != nil {
		return err
	}
	return b.Exec(ctx, "CHECKPOINT")
}

func (b *bench) deliverInOneFlush(ctx context.Context, p pipeline) error {
	before, err := countFlushes(ctx, p)
	if err != nil {
		return err
	}
	if err := b.runOnce(ctx, transaction, p); err != nil {
		return err
	}
	after, err := countFlushes(ctx, p)
	if err == nil && after-before != 1 {
		return fmt.Errorf("the transaction landed in %d flushes, not in one", after-before)
	}
	return err
}

// countFlushes counts the snapshots that are not compactions.
func countFlushes(ctx context.Context, p pipeline) (int, error) {
	t, err := harness.OpenTable(ctx, p.lake(), "blobs")
	if err != nil {
		return 0, err
	}
	count := 0
	for _, snapshot := range t.Metadata().Snapshots() {
		if snapshot.Summary == nil || snapshot.Summary.Operation != table.OpReplace {
			count++
		}
	}
	return count, nil
}
