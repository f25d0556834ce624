package parquet

import (
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/parquet-go/parquet-go"

	"penstock/formats/change"
)

// A Reader reads rows by their position in a file, which any program may have
// written. It is fastest when positions rise.
type Reader struct {
	file    *parquet.File
	cursors []*cursor // nil where the cell is always NULL
	row     change.Row

	// The open row group holds the positions in [start, end), and those before
	// next have been passed.
	start, next, end int64
}

// NewReader opens a file for rows with a cell for each field. A field is NULL
// if the file lacks its id, or if its id is 0.
func NewReader(in io.ReaderAt, size int64, fields []Field) (*Reader, error) {
	file, err := parquet.OpenFile(in, size, parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
	if err != nil {
		return nil, err
	}
	columns := map[int]*parquet.Column{}
	for _, column := range file.Root().Columns() {
		columns[column.ID()] = column
	}
	if columns[0] != nil {
		return nil, errors.New("the file has a column with no field id")
	}
	r := &Reader{file: file, cursors: make([]*cursor, len(fields))}
	for i, field := range fields {
		if column := columns[field.ID]; column != nil {
			if r.cursors[i], err = newCursor(field, column); err != nil {
				return nil, err
			}
		}
	}
	return r, nil
}

// Rows is the number of rows in the file.
func (r *Reader) Rows() int64 { return r.file.NumRows() }

// Row returns the row at a position. It is the caller's until the next call.
func (r *Reader) Row(position int64) (change.Row, error) {
	if position < r.next || position >= r.end {
		if err := r.openGroup(position); err != nil {
			return nil, err
		}
	}
	r.next, r.row = position+1, r.row[:0]
	for _, c := range r.cursors {
		if c == nil {
			r.row = r.row.AppendNull()
			continue
		}
		err := c.seek(position - r.start)
		if err == nil {
			r.row, err = c.appendCell(r.row)
		}
		if err != nil {
			return nil, fmt.Errorf("row %d of column %q: %w", position, c.field.Name, err)
		}
	}
	return r.row, nil
}

func (r *Reader) openGroup(position int64) error {
	r.Close()
	var start int64
	for _, group := range r.file.RowGroups() {
		if position < start || position >= start+group.NumRows() {
			start += group.NumRows()
			continue
		}
		r.start, r.end = start, start+group.NumRows()
		for _, c := range r.cursors {
			if c != nil {
				c.open(group.ColumnChunks()[c.leaf.Index()])
			}
		}
		return nil
	}
	return fmt.Errorf("no row %d in a file of %d rows", position, r.Rows())
}

// Close frees the reader's buffers. It does not close the input.
func (r *Reader) Close() {
	for _, c := range r.cursors {
		if c != nil {
			c.close()
		}
	}
	r.start, r.next, r.end = 0, 0, 0
}

// appendValue appends a stored value as a cell of the kind.
func appendValue(row change.Row, kind change.Kind, value parquet.Value) change.Row {
	switch kind {
	case change.Bool:
		return row.AppendBool(value.Boolean())
	case change.Int16:
		return row.AppendInt16(int16(value.Int32()))
	case change.Int32, change.Date:
		return row.AppendInt32(value.Int32())
	case change.Int64, change.Time, change.Timestamp, change.TimestampTZ:
		return row.AppendInt64(value.Int64())
	case change.Float32:
		return row.AppendInt32(int32(math.Float32bits(value.Float())))
	case change.Float64:
		return row.AppendInt64(int64(math.Float64bits(value.Double())))
	case change.Decimal:
		return appendDecimal(row, value)
	default:
		return row.AppendValue(value.ByteArray())
	}
}

// appendDecimal takes any of the layouts, since a column may have been widened.
func appendDecimal(row change.Row, value parquet.Value) change.Row {
	var high, low int64
	switch value.Kind() {
	case parquet.Int32:
		low = int64(value.Int32())
		high = low >> 63
	case parquet.Int64:
		low = value.Int64()
		high = low >> 63
	default:
		for i, b := range value.ByteArray() {
			if i == 0 && b >= 0x80 {
				high, low = -1, -1
			}
			high, low = high<<8|int64(uint64(low)>>56), low<<8|int64(b)
		}
	}
	return row.AppendDecimal(high, uint64(low))
}
