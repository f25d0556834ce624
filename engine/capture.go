package engine

import (
	"bytes"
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
	// prepare says how to capture rows of a layout.
	prepare func(Layout) (handling, *transform.Plan, error)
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
	c.layouts++
	t := &tableCapture{capture: c, layout: tableLayout{Name: layout.Name, Number: c.layouts, Source: layout.Schema, Unsure: layout.Unsure}}
	t.layout.handling, t.plan, t.problem = c.prepare(layout)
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
