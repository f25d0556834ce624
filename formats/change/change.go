// Package change is the vocabulary that all of Penstock shares: schemas, rows,
// keys, changes and positions.
//
// A row is its cells, one after another in the schema's order. Each cell opens
// with a tag, an unsigned varint:
//
//	0      NULL
//	1      unchanged: the source did not send the value, and it is as it was
//	2      misfit: the column's type cannot hold the value. A value cell
//	       follows, with the reason as text
//	n+3    a value of n bytes, which follow in the layout of its Kind
//
// Cells past the end of a row are NULL, so adding a column rewrites no row.
//
// A key is the key cells' values, encoded so that bytes sort as values do:
//
//	integers, decimals, times   big-endian, with the sign bit flipped
//	floats                      the same, and negative ones inverted
//	booleans, UUIDs             as they are
//	text, bytes, lists          each 0x00 as 0x00 0xFF, then 0x00 0x01
//
// Rows and keys carry no version: the log and the store that hold them do.
package change

// Op is what happened to a row. Its letter is what users see.
type Op byte

// The operations.
const (
	Copied   Op = 'r'
	Insert   Op = 'c'
	Update   Op = 'u'
	Delete   Op = 'd'
	Truncate Op = 't'
)

// Change is one event of a table, as a source reports it.
type Change struct {
	Op Op
	// Row is the new row of an Insert or an Update.
	Row Row
	// Old is what the source tells of the row before an Update or a Delete;
	// cells that it does not tell are unchanged. It holds at least the key,
	// and is nil only for an Update that sent no old row and kept its key.
	Old Row
}

// Position is a place between two transactions in a source's stream, as
// printable text. Only the source can compare two of them.
type Position []byte

func (p Position) String() string { return string(p) }

// MarshalText keeps positions readable in checkpoints.
func (p Position) MarshalText() ([]byte, error) { return p, nil }

// UnmarshalText reverses MarshalText.
func (p *Position) UnmarshalText(text []byte) error {
	*p = append(Position(nil), text...)
	return nil
}
