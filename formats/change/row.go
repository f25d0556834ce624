package change

import (
	"encoding/binary"
	"math"
)

// State says what a cell holds.
type State uint8

// The states of a cell. Each is also the least tag of such a cell.
const (
	Null State = iota
	Unchanged
	Misfit
	Value
)

// The values that stand for infinite times.
const (
	DateNegInfinity      = math.MinInt32
	DateInfinity         = math.MaxInt32
	TimestampNegInfinity = math.MinInt64
	TimestampInfinity    = math.MaxInt64
)

// Cell is one column of a row. Bytes is the value, or a Misfit's reason, and
// points into the row.
type Cell struct {
	State State
	Bytes []byte
}

// Row is an encoded row. Like append, its Append methods return the longer row.
type Row []byte

// Next splits off the first cell. Rows come from our own encoders, through
// checksums, so a malformed one is a bug: it reads as a Misfit.
func (r Row) Next() (Cell, Row) {
	if len(r) > 0 {
		if end := int(r[0]) - int(Value) + 1; r[0] < 0x80 && end >= 1 && end <= len(r) {
			return Cell{Value, r[1:end]}, r[end:]
		}
	}
	return r.nextRare()
}

func (r Row) nextRare() (Cell, Row) {
	switch {
	case len(r) == 0:
		return Cell{}, nil
	case State(r[0]) < Misfit:
		return Cell{State: State(r[0])}, r[1:]
	}
	state := Value
	if State(r[0]) == Misfit {
		state, r = Misfit, r[1:]
	}
	tag, n := binary.Uvarint(r)
	if n <= 0 || tag < uint64(Value) || tag-uint64(Value) > uint64(len(r)-n) {
		return Cell{Misfit, []byte("the stored row is malformed")}, nil
	}
	end := n + int(tag) - int(Value)
	return Cell{state, r[n:end]}, r[end:]
}

// Cell returns the cell at index i.
func (r Row) Cell(i int) Cell {
	var cell Cell
	for range i + 1 {
		cell, r = r.Next()
	}
	return cell
}

// Split sets each of cells to the row's cell of that index.
func (r Row) Split(cells []Cell) {
	for i := range cells {
		cells[i], r = r.Next()
	}
}

// Partial reports whether any cell is unchanged.
func (r Row) Partial() bool {
	for len(r) > 0 {
		var cell Cell
		if cell, r = r.Next(); cell.State == Unchanged {
			return true
		}
	}
	return false
}

// Append appends a cell in any state.
func (r Row) Append(cell Cell) Row {
	switch cell.State {
	case Value:
		return r.AppendValue(cell.Bytes)
	case Misfit:
		return append(r, byte(Misfit)).AppendValue(cell.Bytes)
	default:
		return append(r, byte(cell.State))
	}
}

// AppendNull appends a NULL.
func (r Row) AppendNull() Row { return append(r, byte(Null)) }

// AppendUnchanged appends an unchanged cell.
func (r Row) AppendUnchanged() Row { return append(r, byte(Unchanged)) }

// AppendMisfit appends a misfit. The reason reaches logs, so it describes the
// value without quoting it.
func (r Row) AppendMisfit(reason string) Row { return append(r, byte(Misfit)).AppendString(reason) }

// AppendLength opens a value of n bytes, which the caller appends next.
func (r Row) AppendLength(n int) Row { return binary.AppendUvarint(r, uint64(n)+uint64(Value)) }

// AppendValue appends a value that is already in its kind's layout.
func (r Row) AppendValue(value []byte) Row { return append(r.AppendLength(len(value)), value...) }

// AppendString appends text.
func (r Row) AppendString(value string) Row { return append(r.AppendLength(len(value)), value...) }

// AppendBool appends a Bool.
func (r Row) AppendBool(value bool) Row {
	if value {
		return append(r, 1+byte(Value), 1)
	}
	return append(r, 1+byte(Value), 0)
}

// AppendInt16 appends an Int16.
func (r Row) AppendInt16(value int16) Row {
	return binary.LittleEndian.AppendUint16(append(r, 2+byte(Value)), uint16(value))
}

// AppendInt32 appends an Int32, a Date, or the bits of a Float32.
func (r Row) AppendInt32(value int32) Row {
	return binary.LittleEndian.AppendUint32(append(r, 4+byte(Value)), uint32(value))
}

// AppendInt64 appends an Int64, a time in microseconds, or the bits of a Float64.
func (r Row) AppendInt64(value int64) Row {
	return binary.LittleEndian.AppendUint64(append(r, 8+byte(Value)), uint64(value))
}

// AppendDecimal appends a Decimal, given the halves of its unscaled value.
func (r Row) AppendDecimal(high int64, low uint64) Row {
	r = binary.LittleEndian.AppendUint64(append(r, 16+byte(Value)), low)
	return binary.LittleEndian.AppendUint64(r, uint64(high))
}

// AppendFilled appends row, with each unchanged cell taken from base, an
// earlier version of it. An unchanged cell that lies past the end of a partial
// base stays unchanged.
func (r Row) AppendFilled(row, base Row) Row {
	partialBase := false
	for len(row) > 0 {
		var cell, earlier Cell
		cell, row = row.Next()
		if len(base) == 0 && partialBase {
			earlier.State = Unchanged
		} else {
			earlier, base = base.Next()
			partialBase = partialBase || earlier.State == Unchanged
		}
		if cell.State == Unchanged {
			cell = earlier
		}
		r = r.Append(cell)
	}
	return r
}

// Int reads a value of 2, 4 or 8 bytes as a signed integer.
func Int(value []byte) int64 {
	switch len(value) {
	case 2:
		return int64(int16(binary.LittleEndian.Uint16(value)))
	case 4:
		return int64(int32(binary.LittleEndian.Uint32(value)))
	default:
		return int64(binary.LittleEndian.Uint64(value))
	}
}
