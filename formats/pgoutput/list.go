package pgoutput

import (
	"bytes"

	"penstock/formats/change"
)

// Dimensions and bounds belong to each array, not to its column.
const notAList = "the array has several dimensions or does not start at 1, which a list cannot express"

// list decodes arrays into a row of elements.
type list struct {
	element   Codec
	delimiter byte
}

func listCodec(element Codec, delimiter byte) Codec {
	l := &list{element, delimiter}
	codec := Codec{Type: element.Type, text: l.text}
	codec.Type.List = true
	if element.Binary() {
		codec.binary = l.binary
	}
	return codec
}

func (l *list) binary(row change.Row, value []byte) change.Row {
	r := reader{rest: value}
	dimensions, count := r.uint32(), uint32(0)
	r.take(4 + 4) // whether any element is NULL, and their type
	if dimensions > 0 {
		count = r.uint32()
		if lowerBound := r.uint32(); !r.short && (dimensions > 1 || lowerBound != 1) {
			return row.AppendMisfit(notAList)
		}
	}
	start := len(row)
	for ; count > 0 && !r.short; count-- {
		if length := int32(r.uint32()); length == -1 {
			row = row.AppendNull()
		} else {
			row = l.element.binary(row, r.take(int(length)))
		}
	}
	return closeList(row, start, r.done())
}

func (l *list) text(row change.Row, value []byte) change.Row {
	if bytes.HasPrefix(value, []byte("[")) || bytes.HasPrefix(value, []byte("{{")) {
		return row.AppendMisfit(notAList)
	}
	value, closed := bytes.CutSuffix(value, []byte("}"))
	s := scanner{reader{rest: value, short: !closed}}
	s.expect('{')
	start := len(row)
	for more := len(s.rest) > 0; more; more = s.skip(l.delimiter) {
		if s.skip('"') {
			row = l.appendQuoted(row, &s)
			continue
		}
		length := bytes.IndexByte(s.rest, l.delimiter)
		if length < 0 {
			length = len(s.rest)
		}
		if element := s.take(length); string(element) == "NULL" {
			row = row.AppendNull()
		} else {
			row = l.element.text(row, element)
		}
	}
	return closeList(row, start, s.done())
}

// appendQuoted unescapes an element at the end of the row, decodes it after
// that, and moves the cell down. So it needs no buffer of its own.
func (l *list) appendQuoted(row change.Row, s *scanner) change.Row {
	start := len(row)
	for !s.short && !s.skip('"') {
		s.skip('\\')
		row = append(row, s.uint8())
	}
	cell := len(row)
	row = l.element.text(row, row[start:])
	return append(row[:start], row[cell:]...)
}

// closeList makes one cell of the elements in row[start:]. If one of them is a
// misfit, so is the list.
func closeList(row change.Row, start int, wellFormed bool) change.Row {
	if !wellFormed {
		return malformed(row[:start])
	}
	for elements := row[start:]; len(elements) > 0; {
		element, rest := elements.Next()
		if element.State == change.Misfit {
			return append(row[:start], elements[:len(elements)-len(rest)]...)
		}
		elements = rest
	}
	return closeValue(row, start)
}
