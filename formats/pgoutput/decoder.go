package pgoutput

import (
	"bytes"

	"penstock/formats/change"
)

// keptRowBytes bounds the buffer that one huge row leaves behind.
const keptRowBytes = 4 << 20

// Table says how to decode the tuples of a relation.
type Table struct {
	Codecs []Codec
	// Partitioned tables label an old tuple by the root's replica identity and
	// fill it by the partition's, so even a "full" one may hold only a key.
	Partitioned bool
}

// Decoder turns tuples into rows, which are valid until its next call. The
// zero value is ready.
type Decoder struct {
	row, old change.Row
}

// Op returns the operation of an insert, update, delete or truncate message.
func Op(kind byte) change.Op {
	switch kind {
	case KindInsert:
		return change.Insert
	case KindUpdate:
		return change.Update
	case KindDelete:
		return change.Delete
	default:
		return change.Truncate
	}
}

// Change decodes a whole insert, update or delete message.
func (d *Decoder) Change(table *Table, message []byte) (change.Change, error) {
	r := reader{rest: message}
	c := change.Change{Op: Op(r.uint8())}
	r.uint32()
	part := r.uint8()
	if c.Op != change.Insert && (part == 'K' || part == 'O') {
		// A key tuple has NULL for each cell that it does not tell.
		null := change.Null
		if part == 'K' || table.Partitioned {
			null = change.Unchanged
		}
		d.old = appendTuple(reuse(d.old), &r, table.Codecs, null)
		c.Old = d.old
		if c.Op == change.Delete {
			return c, r.end()
		}
		part = r.uint8()
	}
	if part != 'N' || (c.Op != change.Insert && c.Op != change.Update) {
		return c, ErrMalformed
	}
	d.row = appendTuple(reuse(d.row), &r, table.Codecs, change.Null)
	c.Row = d.row
	return c, r.end()
}

func appendTuple(row change.Row, r *reader, codecs []Codec, null change.State) change.Row {
	if int(r.uint16()) != len(codecs) {
		r.short = true
		return row
	}
	for i := range codecs {
		switch codec := &codecs[i]; r.uint8() {
		case 'b':
			row = codec.AppendBinary(row, r.take(int(r.uint32())))
		case 't':
			row = codec.AppendText(row, r.take(int(r.uint32())))
		case 'n':
			row = row.Append(change.Cell{State: null})
		case 'u':
			row = row.AppendUnchanged()
		default:
			r.short = true
			return row
		}
	}
	return row
}

var (
	// A signature, no flags and no extension.
	copyHeader  = []byte("PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00")
	copyTrailer = []byte{0xff, 0xff}
)

// CopyRow decodes one CopyData message of a binary COPY. The server sends one
// for each row and one for the trailer, for which ok is false. The file's
// header comes with the first.
func (d *Decoder) CopyRow(codecs []Codec, data []byte) (row change.Row, ok bool, err error) {
	// No row opens like the header, which would give it over 20,000 columns.
	data = bytes.TrimPrefix(data, copyHeader)
	if bytes.Equal(data, copyTrailer) {
		return nil, false, nil
	}
	r := reader{rest: data}
	if int(r.uint16()) != len(codecs) {
		return nil, false, ErrMalformed
	}
	row = reuse(d.row)
	for i := range codecs {
		if length := int32(r.uint32()); length == -1 {
			row = row.AppendNull()
		} else {
			row = codecs[i].AppendBinary(row, r.take(int(length)))
		}
	}
	d.row = row
	return row, r.done(), r.end()
}

func reuse(row change.Row) change.Row {
	if cap(row) > keptRowBytes {
		return nil
	}
	return row[:0]
}
