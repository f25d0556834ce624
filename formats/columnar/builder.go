// Package columnar turns rows into Arrow record batches.
//
// A row's values are already in Arrow's layouts, so a Builder copies them
// straight into buffers that it reuses from one batch to the next.
package columnar

import (
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"penstock/formats/change"
)

// A batch is small enough to stay in the processor's cache until it is encoded.
const (
	maxBatchRows  = 4096
	maxBatchBytes = 512 << 10
)

// BadValue is asked about each cell that a batch cannot hold. If it returns
// nil, the cell is NULL.
type BadValue func(row change.Row, column int, reason string) error

// A Builder gathers rows into one batch at a time. After an error it is of no
// use until Reset.
type Builder struct {
	schema      *arrow.Schema
	columns     []column
	bad         BadValue
	rows, bytes int
}

// NewBuilder returns a builder whose key columns are not nullable. With a nil
// bad, every bad value is an error.
func NewBuilder(schema change.Schema, bad BadValue) *Builder {
	b := &Builder{columns: make([]column, len(schema.Columns)), bad: bad}
	fields := make([]arrow.Field, len(schema.Columns))
	for i, c := range schema.Columns {
		b.columns[i] = newColumn(c.Type)
		fields[i] = arrow.Field{Name: c.Name, Type: b.columns[i].arrowType, Nullable: !slices.Contains(schema.Key, i)}
	}
	b.schema = arrow.NewSchema(fields, nil)
	return b
}

// Append copies a row into the batch.
func (b *Builder) Append(row change.Row) error {
	rest := row
	for i := range b.columns {
		var cell change.Cell
		cell, rest = rest.Next()
		if cell.State == change.Value && b.columns[i].appendValue(cell.Bytes) {
			continue
		}
		if err := b.allowNull(row, i, cell); err != nil {
			return err
		}
		b.columns[i].appendNull(b.rows)
		b.bytes += b.columns[i].width
	}
	b.rows++
	b.bytes += len(row)
	return nil
}

// allowNull decides whether NULL may stand for a cell that gave no value.
func (b *Builder) allowNull(row change.Row, column int, cell change.Cell) error {
	field := b.schema.Field(column)
	switch cell.State {
	case change.Null:
	case change.Unchanged:
		return fmt.Errorf("column %q: an unchanged cell was not filled in", field.Name)
	default:
		reason := "the value does not have the layout of its type"
		if cell.State == change.Misfit {
			reason = string(cell.Bytes)
		}
		if b.bad == nil {
			return fmt.Errorf("column %q: %s", field.Name, reason)
		}
		if err := b.bad(row, column, reason); err != nil {
			return err
		}
	}
	if !field.Nullable {
		return fmt.Errorf("key column %q has no value", field.Name)
	}
	return nil
}

// Rows is the number of rows in the batch.
func (b *Builder) Rows() int { return b.rows }

// Full reports whether the batch should take no more rows.
func (b *Builder) Full() bool { return b.rows >= maxBatchRows || b.bytes >= maxBatchBytes }

// Batch returns the rows so far. It shares the builder's buffers, so it is
// valid until the next Append or Reset, and needs no Release.
func (b *Builder) Batch() arrow.RecordBatch {
	arrays := make([]arrow.Array, len(b.columns))
	for i := range b.columns {
		arrays[i] = array.MakeFromData(b.columns[i].data(b.rows))
	}
	return array.NewRecordBatch(b.schema, arrays, int64(b.rows))
}

// Reset empties the batch.
func (b *Builder) Reset() {
	for i := range b.columns {
		b.columns[i].reset()
	}
	b.rows, b.bytes = 0, 0
}
