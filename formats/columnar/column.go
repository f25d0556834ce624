package columnar

import (
	"encoding/binary"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"penstock/formats/change"
)

// A column holds the buffers of one array.
type column struct {
	width    int     // of each value, or 0 if offsets say where each ends
	values   []byte  // a Bool takes a byte here, and a bit in bits
	offsets  []int32 // into values, or into elements
	elements *column // of a list
	nulls    []int32 // the indexes that are NULL, so that a value costs no bookkeeping

	kind           change.Kind
	arrowType      arrow.DataType
	validity, bits []byte
}

func newColumn(t change.Type) column {
	c := column{width: t.Width(), offsets: []int32{0}, kind: t.Kind, arrowType: arrowType(t)}
	if t.List {
		t.List = false
		c.elements = new(newColumn(t))
	}
	return c
}

// appendValue appends nothing and returns false if value is not of the column's type.
func (c *column) appendValue(value []byte) bool {
	switch {
	case c.width == 0 && c.elements != nil:
		return c.appendList(value)
	case c.width == 0:
		c.values = append(c.values, value...)
		c.offsets = append(c.offsets, int32(len(c.values)))
	case len(value) != c.width:
		return false
	case len(value) == 8: // the two commonest widths are spared a call to memmove
		c.values = binary.LittleEndian.AppendUint64(c.values, binary.LittleEndian.Uint64(value))
	case len(value) == 4:
		c.values = binary.LittleEndian.AppendUint32(c.values, binary.LittleEndian.Uint32(value))
	default:
		c.values = append(c.values, value...)
	}
	return true
}

func (c *column) appendList(list change.Row) bool {
	before, end := *c.elements, c.end()
	for ; len(list) > 0; end++ {
		var element change.Cell
		element, list = list.Next()
		if element.State == change.Null {
			c.elements.appendNull(int(end))
		} else if element.State != change.Value || !c.elements.appendValue(element.Bytes) {
			*c.elements = before
			return false
		}
	}
	c.offsets = append(c.offsets, end)
	return true
}

func (c *column) appendNull(index int) {
	c.nulls = append(c.nulls, int32(index))
	if c.width == 0 {
		c.offsets = append(c.offsets, c.end())
	} else {
		c.values = append(c.values, make([]byte, c.width)...)
	}
}

func (c *column) end() int32 { return c.offsets[len(c.offsets)-1] }

// data presents the column's n values as Arrow does.
func (c *column) data(n int) arrow.ArrayData {
	buffers := []*memory.Buffer{nil}
	if len(c.nulls) > 0 {
		c.validity = zeroBits(c.validity, n)
		bitutil.SetBitsTo(c.validity, 0, int64(n), true)
		for _, index := range c.nulls {
			bitutil.ClearBit(c.validity, int(index))
		}
		buffers[0] = memory.NewBufferBytes(c.validity)
	}
	if c.width == 0 {
		buffers = append(buffers, memory.NewBufferBytes(arrow.GetBytes(c.offsets)))
	}
	var children []arrow.ArrayData
	switch {
	case c.elements != nil:
		children = append(children, c.elements.data(int(c.end())))
	case c.kind == change.Bool:
		c.bits = zeroBits(c.bits, n)
		for i, value := range c.values {
			c.bits[i/8] |= min(value, 1) << (i % 8)
		}
		buffers = append(buffers, memory.NewBufferBytes(c.bits))
	default:
		replaceInfinities(c.kind, c.values)
		buffers = append(buffers, memory.NewBufferBytes(c.values))
	}
	return array.NewData(c.arrowType, n, buffers, children, len(c.nulls), 0)
}

func zeroBits(reused []byte, n int) []byte { return append(reused[:0], make([]byte, (n+7)/8)...) }

func (c *column) reset() {
	if cap(c.values) > 4*maxBatchBytes {
		c.values = nil // one huge value must not hold its memory for good
	}
	c.values, c.offsets, c.nulls = c.values[:0], c.offsets[:1], c.nulls[:0]
	if c.elements != nil {
		c.elements.reset()
	}
}
