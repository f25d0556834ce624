package fuzz

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"penstock/engine"
	"penstock/formats/change"
)

var tableName = change.TableName{Schema: "public", Table: "t"}

// source streams the model's transactions. A position counts those before it.
type source struct {
	mu           sync.Mutex
	transactions [][]event
	rows         map[string]row
	grown        chan struct{}
	started      bool
	// breaks holds the transactions in the middle of which a stream breaks, once.
	breaks map[int]bool
}

func newSource() *source {
	return &source{rows: map[string]row{}, grown: make(chan struct{}), breaks: map[int]bool{}}
}

func position(n int) change.Position { return fmt.Appendf(nil, "%08d", n) }

func (s *source) commit(events []event, after map[string]row, breaks bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.breaks[len(s.transactions)] = breaks
	s.transactions, s.rows = append(s.transactions, events), after
	close(s.grown)
	s.grown = make(chan struct{})
}

func (s *source) Stream(ctx context.Context, after change.Position, _ []engine.Selection, to engine.Receiver) error {
	next, err := strconv.Atoi(string(after))
	err = errors.Join(err, to.Commit(after))
	var table engine.TableReceiver
	for err == nil {
		s.mu.Lock()
		waiting, grown, breaks := s.transactions[next:], s.grown, s.breaks[next]
		delete(s.breaks, next)
		s.mu.Unlock()
		if len(waiting) == 0 {
			select {
			case <-grown:
				continue
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if err = to.Begin(position(next), time.Now()); table == nil && err == nil {
			table, err = to.Table(engine.Layout{Name: tableName, Schema: schema})
		}
		for _, e := range waiting[0] {
			c := change.Change{Op: e.op, Row: e.sent.encode()}
			if e.op == change.Delete || e.op == change.Update && e.from != e.sent[1] {
				c.Old = row{unchanged, e.from, unchanged}.encode()
			}
			if err == nil {
				err = table.Change(c)
			}
		}
		if next++; breaks {
			return errors.New("the connection broke")
		}
		err = errors.Join(err, to.Commit(position(next)))
	}
	return err
}

func (s *source) Inspect(context.Context) (engine.Server, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return engine.Server{Identity: "model", DefaultSchema: "public", Started: s.started}, nil
}

func (s *source) Describe(_ context.Context, tables []engine.Selection) (accounts []engine.SourceTable, _ error) {
	for range tables {
		accounts = append(accounts, engine.SourceTable{Schema: schema})
	}
	return accounts, nil
}

func (s *source) Restart(ctx context.Context, tables []engine.Selection) (engine.Snapshot, error) {
	return s.Snapshot(ctx, tables)
}

func (s *source) Snapshot(context.Context, []engine.Selection) (engine.Snapshot, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.started = true
	return snapshot{position(len(s.transactions)), s.rows}, nil
}

func (s *source) Now(context.Context) (change.Position, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return position(len(s.transactions)), nil
}

func (*source) List(context.Context) ([]change.TableName, error) {
	return []change.TableName{tableName}, nil
}
func (*source) Reached(at, mark change.Position) bool             { return bytes.Compare(at, mark) >= 0 }
func (*source) Check(context.Context) []error                     { return nil }
func (*source) Capture(context.Context, []engine.Selection) error { return nil }
func (*source) Drift(_, _ engine.SourceTable) engine.Drift        { return engine.Drift{} }
func (*source) Drop(context.Context) ([]string, error)            { return nil, nil }
func (*source) Close()                                            {}

type snapshot struct {
	at   change.Position
	rows map[string]row
}

func (s snapshot) Position() change.Position { return s.at }
func (snapshot) Close()                      {}

func (snapshot) Plan(change.TableName) engine.CopyPlan {
	return engine.CopyPlan{SourceTable: engine.SourceTable{Schema: schema}, Chunks: []engine.Chunk{"all"}}
}

func (s snapshot) Read(_ context.Context, _ change.TableName, _ engine.Chunk, yield func(change.Row) error) (err error) {
	for _, r := range s.rows {
		err = errors.Join(err, yield(r.encode()))
	}
	return err
}

func (s snapshot) Fetch(_ context.Context, _ change.TableName, keys []change.Key, yield func(change.Row) error) (err error) {
	for _, key := range keys {
		for name, r := range s.rows {
			if bytes.Equal(key, keyOf(name)) {
				err = errors.Join(err, yield(r.encode()))
			}
		}
	}
	return err
}
