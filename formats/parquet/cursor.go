package parquet

import (
	"errors"
	"fmt"
	"io"

	"github.com/parquet-go/parquet-go"

	"penstock/formats/change"
)

// A cursor moves forward through one column of one row group.
type cursor struct {
	field      Field
	leaf       *parquet.Column
	emptyLevel int // the definition level of an empty list

	chunk   parquet.ColumnChunk
	pages   parquet.Pages
	page    parquet.Page
	decoder parquet.ValueReader // of page
	values  []parquet.Value     // decoded and not yet taken; they point into page
	row     int64               // the row that the next value starts
	pageEnd int64               // the first row that starts after page

	buffer        [128]parquet.Value
	list, skipped change.Row
}

func newCursor(field Field, column *parquet.Column) (*cursor, error) {
	c := &cursor{field: field, leaf: column, emptyLevel: column.MaxDefinitionLevel()}
	for len(c.leaf.Columns()) == 1 {
		c.leaf = c.leaf.Columns()[0]
	}
	if !c.leaf.Leaf() || field.Type.List != (c.leaf.MaxRepetitionLevel() == 1) || !holds(c.leaf.Type().Kind(), field.Type) {
		return nil, fmt.Errorf("column %q is not stored as %s", field.Name, field.Type)
	}
	return c, nil
}

func holds(stored parquet.Kind, t change.Type) bool {
	_, physical, _ := storedAs(t)
	return t.Kind == change.Decimal || int(stored) == int(physical) // both libraries use the format's own numbers
}

func (c *cursor) open(chunk parquet.ColumnChunk) {
	c.chunk, c.pages, c.row, c.pageEnd = chunk, chunk.Pages(), 0, 0
}

func (c *cursor) close() {
	c.dropPage()
	if c.pages != nil {
		_ = c.pages.Close() // it only returns buffers to their pool
		c.pages = nil
	}
}

func (c *cursor) dropPage() {
	parquet.Release(c.page)
	c.page, c.decoder, c.values = nil, nil, nil
}

// seek moves on to a row, jumping over pages if the file says where they are.
func (c *cursor) seek(row int64) (err error) {
	if row > c.row && row >= c.pageEnd {
		if index, err := c.chunk.OffsetIndex(); err == nil && index != nil {
			c.dropPage()
			c.row, c.pageEnd = row, row
			return c.pages.SeekToRow(row)
		}
	}
	for c.row < row && err == nil {
		c.skipped, err = c.appendCell(c.skipped[:0])
	}
	return err
}

// fill makes values hold at least one, or returns io.EOF.
func (c *cursor) fill() error {
	for len(c.values) == 0 {
		if c.decoder == nil {
			c.dropPage()
			page, err := c.pages.ReadPage()
			if err != nil {
				return err
			}
			c.page, c.decoder = page, page.Values()
			c.pageEnd += page.NumRows()
		}
		n, err := c.decoder.ReadValues(c.buffer[:])
		c.values = c.buffer[:n]
		if errors.Is(err, io.EOF) {
			c.decoder = nil
		} else if err != nil {
			return err
		}
	}
	return nil
}

// appendCell appends the next row's cell.
func (c *cursor) appendCell(row change.Row) (change.Row, error) {
	if err := c.fill(); err != nil {
		return row, err
	}
	c.row++
	if !c.field.Type.List {
		return c.take(row), nil
	}
	if level := c.values[0].DefinitionLevel(); level <= c.emptyLevel {
		c.values = c.values[1:]
		if level < c.emptyLevel {
			return row.AppendNull(), nil
		}
		return row.AppendValue(nil), nil
	}
	for c.list = c.take(c.list[:0]); ; c.list = c.take(c.list) {
		err := c.fill()
		if err != nil && !errors.Is(err, io.EOF) {
			return row, err
		}
		if err != nil || c.values[0].RepetitionLevel() == 0 {
			return row.AppendValue(c.list), nil
		}
	}
}

// take appends the next value as a cell.
func (c *cursor) take(row change.Row) change.Row {
	value := c.values[0]
	c.values = c.values[1:]
	if value.IsNull() {
		return row.AppendNull()
	}
	return appendValue(row, c.field.Type.Kind, value)
}
