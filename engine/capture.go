package engine

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"penstock/engine/problem"
	"penstock/engine/transform"
	"penstock/formats/change"
)

// capture is the Receiver of one stream. It applies the column rules, so that
// no protected value reaches the disk, and hands records to the journal.
type capture struct {
	journal *journal
	rules   map[change.TableName]transform.Rules
	// waitForRoom blocks while the buffer is at its disk limit.
	waitForRoom func() error
	// onCommit is called at the first commit, which shows that the stream works.
	onCommit func() error

	records  []byte // of the open transaction, since its last frame
	begun    bool
	times    times
	position change.Position
	layouts  uint32
}

func (c *capture) Begin(at change.Position, committed time.Time) error {
	c.begun, c.times = true, times{Read: time.Now().UnixMicro()}
	if !committed.IsZero() {
		c.times.Committed = committed.UnixMicro()
	}
	var body [timesBytes]byte
	return c.add(&record{kind: beginRecord, key: at, body: c.times.appendTo(body[:0])})
}

func (c *capture) Commit(at change.Position) error {
	if first := c.onCommit; first != nil {
		c.onCommit = nil
		if err := first(); err != nil {
			return err
		}
	}
	if !c.begun && bytes.Equal(at, c.position) {
		return nil
	}
	c.begun, c.position = false, append(c.position[:0], at...)
	c.records = (&record{kind: commitRecord, key: at}).appendTo(c.records)
	return c.handedOver(c.journal.commit(c.records, at))
}

func (c *capture) Durable() change.Position { return c.journal.durable.Load().position }

func (c *capture) add(r *record) error {
	if c.records = r.appendTo(c.records); len(c.records) < frameBytes {
		return nil
	}
	return c.handedOver(c.journal.extend(c.records))
}

func (c *capture) handedOver(err error) error {
	if c.records = c.records[:0]; cap(c.records) > 8*frameBytes {
		c.records = nil
	}
	if err != nil {
		return diskProblem(err)
	}
	return c.waitForRoom()
}

func (c *capture) Table(layout Layout) (TableReceiver, error) {
	rules, selected := c.rules[layout.Name]
	if !selected {
		return nil, fmt.Errorf("the source sent table %s, which is not selected", layout.Name)
	}
	c.layouts++
	t := &tableCapture{capture: c, problem: layout.Problem, layout: tableLayout{
		Name: layout.Name, Number: c.layouts, Source: layout.Schema, Unsure: layout.Unsure,
		handling: handlingOf(rules.Table),
	}}
	if t.problem == nil {
		t.plan, t.problem = rules.Compile(layout.Schema)
	}
	return t, t.announce()
}

// tableCapture captures the changes of one table in one layout.
type tableCapture struct {
	capture *capture
	layout  tableLayout
	plan    *transform.Plan
	problem error // why no change can be captured

	key, from change.Key
	filled    change.Row
}

func (t *tableCapture) announce() error {
	if t.problem == nil {
		t.layout.Schema = t.plan.Schema()
	}
	body, err := json.Marshal(t.layout)
	if err != nil {
		return err
	}
	return t.capture.add(&record{kind: layoutRecord, layout: t.layout.Number, body: body})
}

// Change logs a change that it cannot capture as lost. That fails its table
// alone, and durably, before the source is acknowledged past it.
func (t *tableCapture) Change(c change.Change) error {
	r := record{kind: recordKind(c.Op), layout: t.layout.Number}
	if err := t.encode(&r, c); err != nil {
		r = record{kind: lostRecord, layout: t.layout.Number, body: []byte(problem.Line(err))}
	} else if len(t.plan.Schema().Columns) > len(t.layout.Schema.Columns) {
		if err := t.announce(); err != nil {
			return err
		}
	}
	return t.capture.add(&r)
}

// maxRowBytes leaves room in a frame for the records around a row.
const maxRowBytes = 1 << 30

func (t *tableCapture) encode(r *record, c change.Change) (err error) {
	if t.problem != nil || c.Op == change.Truncate {
		return t.problem
	}
	row := c.Row
	switch {
	case c.Op == change.Delete:
		row = c.Old
	case c.Old != nil:
		if row.Partial() {
			t.filled = t.filled[:0].AppendFilled(row, c.Old)
			row = t.filled
		}
		if t.from, err = t.plan.AppendKey(t.from[:0], c.Old); err != nil {
			return keyProblem(err)
		}
		r.from = t.from
	}
	if t.key, err = t.plan.AppendKey(t.key[:0], row); err != nil {
		return keyProblem(err)
	}
	if r.key = t.key; c.Op == change.Delete && !t.layout.History && !t.layout.SoftDelete {
		return nil
	}
	at := t.capture.times
	if r.body, err = t.plan.Apply(row, transform.Event{Op: c.Op, Read: at.Read, Committed: at.Committed}); err != nil {
		return fmt.Errorf("row %s: %w", t.layout.Schema.DescribeKey(t.key), err)
	}
	if len(r.body) > maxRowBytes {
		return problem.New("row %s is larger than 1 GiB", t.layout.Schema.DescribeKey(t.key)).
			Remedy("exclude or compress its largest column")
	}
	return nil
}

func keyProblem(err error) error {
	return problem.New("%w", err).Remedy("list the column under as_text")
}

// keepStreaming reads the source until ctx ends, and reconnects when it must.
func (p *pipeline) keepStreaming(ctx context.Context) error {
	for {
		err := p.stream(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case err == nil:
			continue
		case problem.Is(err) || p.isGap(err):
			return err
		}
		var failures int
		p.locked(func() {
			p.streamFailures++
			p.streamError, failures = err, p.streamFailures
		})
		if p.once && failures >= onceAttempts {
			return fmt.Errorf("source: %w", err)
		}
		p.log.Warn("the stream broke; reconnecting", "error", err)
		sleep(ctx, backoff(failures, 10*time.Second))
	}
}

// stream runs one stream. It returns nil if it was interrupted on purpose.
func (p *pipeline) stream(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan struct{})
	defer close(ended)
	defer cancel()

	receiver := &capture{journal: p.journal, rules: map[change.TableName]transform.Rules{}}
	receiver.waitForRoom = func() error { return p.waitForRoom(ctx) }
	receiver.onCommit = func() (err error) {
		p.locked(func() {
			p.streamWorked, p.streamError, p.streamFailures = true, nil, 0
			err = p.endAccepting()
		})
		return err
	}
	var selections []Selection
	p.locked(func() {
		p.interruptStream = func() { cancel(); <-ended }
		for _, t := range p.tables {
			if t.streamed = t.wantsChanges(); t.streamed {
				selections = append(selections, t.selection())
				receiver.rules[t.name] = p.rules(t.settings)
			}
		}
	})

	var err error
	if receiver.position, err = p.journal.resume(); err != nil {
		return diskProblem(err)
	}
	if err = p.checkServer(ctx); err == nil {
		err = p.source.Stream(ctx, bytes.Clone(receiver.position), selections, receiver)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}
