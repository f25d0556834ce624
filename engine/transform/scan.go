package transform

import (
	"strings"
	"unicode/utf8"
)

// maxNesting bounds the scanner's recursion.
const maxNesting = 10_000

// member is one field of an object, as the document spells it.
type member struct {
	name  []byte // between its quotes
	value []byte
	// end is the index past the members that lie inside value.
	end int
}

// scanner checks a JSON document in one pass, and lists the members of its
// objects in the order of their text. Arrays are checked but not listed.
type scanner struct {
	text    []byte
	at      int
	members []member
}

// scan lists the members of text down to a depth, and reports whether it is
// JSON within maxNesting.
func (s *scanner) scan(text []byte, depth int) bool {
	s.text, s.at, s.members = text, 0, s.members[:0]
	s.skipSpace()
	ok := s.value(depth, maxNesting)
	s.skipSpace()
	return ok && s.at == len(text) && utf8.Valid(text)
}

// peek returns the next byte, or 0 at the end.
func (s *scanner) peek() byte {
	if s.at < len(s.text) {
		return s.text[s.at]
	}
	return 0
}

func (s *scanner) take(b byte) bool {
	if s.peek() != b {
		return false
	}
	s.at++
	return true
}

func (s *scanner) skipSpace() {
	for b := s.peek(); b == ' ' || b == '\n' || b == '\t' || b == '\r'; b = s.peek() {
		s.at++
	}
}

// takeMark takes b if it is next, and the space around it.
func (s *scanner) takeMark(b byte) bool {
	s.skipSpace()
	if !s.take(b) {
		return false
	}
	s.skipSpace()
	return true
}

// value takes one value. It lists depth more levels, and allows nesting more.
func (s *scanner) value(depth, nesting int) bool {
	switch s.peek() {
	case '{':
		return nesting > 0 && s.object(depth, nesting-1)
	case '[':
		return nesting > 0 && s.array(nesting-1)
	case '"':
		return s.quoted()
	case 't':
		return s.word("true")
	case 'f':
		return s.word("false")
	case 'n':
		return s.word("null")
	default:
		return s.number()
	}
}

func (s *scanner) object(depth, nesting int) bool {
	if s.takeMark('{'); s.take('}') {
		return true
	}
	for {
		start := s.at
		if !s.quoted() {
			return false
		}
		name := s.text[start+1 : s.at-1]
		if !s.takeMark(':') {
			return false
		}
		index, start := len(s.members), s.at
		if depth > 0 {
			s.members = append(s.members, member{name: name})
		}
		if !s.value(depth-1, nesting) {
			return false
		}
		if depth > 0 {
			s.members[index].value, s.members[index].end = s.text[start:s.at], len(s.members)
		}
		if !s.takeMark(',') {
			return s.take('}')
		}
	}
}

func (s *scanner) array(nesting int) bool {
	if s.takeMark('['); s.take(']') {
		return true
	}
	for s.value(0, nesting) {
		if !s.takeMark(',') {
			return s.take(']')
		}
	}
	return false
}

func (s *scanner) quoted() bool {
	if !s.take('"') {
		return false
	}
	for text, i := s.text, s.at; i < len(text) && text[i] >= ' '; i++ {
		switch text[i] {
		case '"':
			s.at = i + 1
			return true
		case '\\':
			if _, ok := codeUnit(text[i:]); ok {
				i += len(`\u0000`) - 1
			} else if i++; i == len(text) || strings.IndexByte(escapeLetters, text[i]) < 0 {
				return false
			}
		}
	}
	return false
}

func (s *scanner) word(word string) bool {
	end := min(s.at+len(word), len(s.text))
	found := string(s.text[s.at:end]) == word
	s.at = end
	return found
}

func (s *scanner) number() bool {
	s.take('-')
	if !s.take('0') && !s.digits() || s.take('.') && !s.digits() {
		return false
	}
	if !s.take('e') && !s.take('E') {
		return true
	}
	if !s.take('+') {
		s.take('-')
	}
	return s.digits()
}

func (s *scanner) digits() bool {
	start := s.at
	for s.peek()-'0' < 10 {
		s.at++
	}
	return s.at > start
}
