package transform

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/klauspost/compress/s2"

	"penstock/formats/change"
)

// compressedMagic opens each compressed value, and ends in its version. No
// UTF-8 text begins so. Any other value is plain, so a column may mix values
// from before the rule, or from a destination, with compressed ones.
const compressedMagic = "\xff\x9bPs2\xc0\xe7\x01"

// minCompressedBytes is the least value worth an attempt.
const minCompressedBytes = 64

func compressible(t change.Type) bool {
	return !t.List && (t.Kind == change.String || t.Kind == change.JSON || t.Kind == change.Bytes)
}

// compress returns the shorter form of value, which may lie in scratch. Bytes
// that begin with the magic are always compressed, lest they be misread.
func compress(scratch *[]byte, value []byte) []byte {
	ambiguous := bytes.HasPrefix(value, []byte(compressedMagic))
	most := s2.MaxEncodedLen(len(value))
	if most < 0 || len(value) < minCompressedBytes && !ambiguous {
		return value
	}
	packed := slices.Grow(append((*scratch)[:0], compressedMagic...), most)
	block := s2.Encode(packed[len(packed):cap(packed)], value)
	*scratch = packed[:len(packed)+len(block)]
	if len(*scratch) >= len(value) && !ambiguous {
		return value
	}
	return *scratch
}

// Compressed reports whether rows of the schema need Expand.
func Compressed(schema change.Schema) bool {
	return slices.ContainsFunc(schema.Columns, func(c change.Column) bool { return c.Compressed })
}

// Expand appends row to dst with its compressed values restored. Plain values
// pass through, in a compressed column too.
func Expand(dst change.Row, schema change.Schema, row change.Row) (change.Row, error) {
	for i := 0; i < len(schema.Columns) && len(row) > 0; i++ {
		var cell change.Cell
		cell, row = row.Next()
		if !schema.Columns[i].Compressed || cell.State != change.Value ||
			!bytes.HasPrefix(cell.Bytes, []byte(compressedMagic)) {
			dst = dst.Append(cell)
			continue
		}
		var err error
		if dst, err = appendExpanded(dst, cell.Bytes[len(compressedMagic):]); err != nil {
			return nil, fmt.Errorf("expanding column %q: %w", schema.Columns[i].Name, err)
		}
	}
	return append(dst, row...), nil
}

func appendExpanded(dst change.Row, block []byte) (change.Row, error) {
	n, err := s2.DecodedLen(block)
	if err != nil {
		return nil, err
	}
	dst = slices.Grow(dst.AppendLength(n), n)
	_, err = s2.Decode(dst[len(dst):len(dst)+n], block)
	return dst[:len(dst)+n], err
}
