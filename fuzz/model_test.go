package fuzz

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"

	"penstock/formats/change"
)

var schema = change.Schema{
	Columns: []change.Column{
		{ID: "1", Name: "a", Type: change.Type{Kind: change.String}},
		{ID: "2", Name: "key", Type: change.Type{Kind: change.String}},
		{ID: "3", Name: "b", Type: change.Type{Kind: change.String}},
	},
	Key: []int{1},
}

const (
	null      = "NULL"
	unchanged = "UNCHANGED"
)

// A row is the model's: a, key and b.
type row [3]string

func (r row) encode() (encoded change.Row) {
	for _, cell := range r {
		switch cell {
		case null:
			encoded = encoded.AppendNull()
		case unchanged:
			encoded = encoded.AppendUnchanged()
		default:
			encoded = encoded.AppendString(cell)
		}
	}
	return encoded
}

func decode(encoded change.Row) (r row) {
	for i := range r {
		r[i] = text(encoded.Cell(i))
	}
	return r
}

func text(cell change.Cell) string {
	switch cell.State {
	case change.Null:
		return null
	case change.Unchanged:
		return unchanged
	default:
		return string(cell.Bytes)
	}
}

func keyOf(name string) change.Key {
	return change.Key(nil).AppendValue(schema.Columns[1].Type, []byte(name))
}

// A script turns bytes into choices, and gives zeros once they run out.
type script []byte

func (s *script) choose(n int) int {
	if len(*s) == 0 {
		return 0
	}
	choice := int((*s)[0]) % n
	*s = (*s)[1:]
	return choice
}

func seeded(seed, length int) script {
	random, s := rand.New(rand.NewPCG(uint64(seed), 0)), make(script, length)
	for i := range s {
		s[i] = byte(random.Uint32())
	}
	return s
}

// An event is a change as a source would send it, and the row as it really is.
type event struct {
	op    change.Op
	from  string // the key before
	sent  row
	whole row
}

// model is the reference: a table, and the changes that a script makes to it.
type model struct {
	rows    map[string]row
	keys    int
	written int
}

func newModel(s *script) *model { return &model{rows: map[string]row{}, keys: 2 + s.choose(40)} }

// key returns keys that share their first 8 bytes, hold zeros, or begin others.
func (m *model) key(s *script) string {
	n := s.choose(m.keys)
	return []string{"", "the same start", "\x00"}[n%3] + strings.Repeat("k", n/3%2) + fmt.Sprint(n/6)
}

func (m *model) value(s *script) string {
	if m.written++; s.choose(8) == 0 {
		return null
	}
	return fmt.Sprint(m.written, strings.Repeat(".", []int{0, 3, 130, 2000}[s.choose(4)]))
}

// next makes one change that a real table would allow.
func (m *model) next(s *script) event {
	key, action := m.key(s), s.choose(64)
	old, exists := m.rows[key]
	switch {
	case action == 63:
		clear(m.rows)
		return event{op: change.Truncate}
	case !exists:
		m.rows[key] = row{m.value(s), key, m.value(s)}
		return event{change.Insert, key, m.rows[key], m.rows[key]}
	case action < 10:
		delete(m.rows, key)
		return event{change.Delete, key, row{unchanged, key, unchanged}, row{null, key, null}}
	}
	e := event{change.Update, key, old, old}
	if moved := m.key(s); action < 30 && m.rows[moved] == (row{}) {
		e.sent[1], e.whole[1] = moved, moved
	}
	for _, i := range []int{0, 2} {
		if s.choose(3) == 0 {
			e.sent[i] = m.value(s)
			e.whole[i] = e.sent[i]
		} else if old[i] != null {
			e.sent[i] = unchanged
		}
	}
	delete(m.rows, key)
	m.rows[e.whole[1]] = e.whole
	return e
}

func (m *model) snapshot() map[string]row { return maps.Clone(m.rows) }
