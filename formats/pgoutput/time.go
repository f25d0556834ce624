package pgoutput

import (
	"encoding/binary"
	"math"
	"time"

	"penstock/formats/change"
)

// PostgreSQL counts from 2000, and rows from 1970.
const (
	epochDays    = 10957
	secondMicros = 1_000_000
	daySeconds   = 24 * 60 * 60
	dayMicros    = daySeconds * secondMicros
	epochMicros  = epochDays * dayMicros
)

func binaryDate(row change.Row, value []byte) change.Row {
	if len(value) != 4 {
		return malformed(row)
	}
	days := int32(binary.BigEndian.Uint32(value))
	if days != change.DateInfinity && days != change.DateNegInfinity {
		days += epochDays // the last date, in the year 5874897, leaves room
	}
	return row.AppendInt32(days)
}

func binaryTime(row change.Row, value []byte) change.Row {
	if len(value) != 8 {
		return malformed(row)
	}
	return appendTime(row, int64(binary.BigEndian.Uint64(value)))
}

func binaryTimestamp(row change.Row, value []byte) change.Row {
	if len(value) != 8 {
		return malformed(row)
	}
	return appendTimestamp(row, int64(binary.BigEndian.Uint64(value)))
}

func appendTime(row change.Row, micros int64) change.Row {
	if micros < 0 || micros >= dayMicros {
		return row.AppendMisfit("the time is 24:00:00, and a time column ends just before that")
	}
	return row.AppendInt64(micros)
}

func appendTimestamp(row change.Row, since2000 int64) change.Row {
	switch {
	case since2000 == change.TimestampInfinity || since2000 == change.TimestampNegInfinity:
		return row.AppendInt64(since2000)
	case since2000 >= math.MaxInt64-epochMicros:
		return row.AppendMisfit("the timestamp is later than 294247-01-10, where a timestamp column ends")
	default:
		return row.AppendInt64(since2000 + epochMicros)
	}
}

func textDate(row change.Row, value []byte) change.Row {
	switch string(value) {
	case "infinity":
		return row.AppendInt32(change.DateInfinity)
	case "-infinity":
		return row.AppendInt32(change.DateNegInfinity)
	}
	s := scanner{reader{rest: value}}
	days := s.date()
	if !s.done() {
		return malformed(row)
	}
	return row.AppendInt32(int32(days))
}

func textTime(row change.Row, value []byte) change.Row {
	s := scanner{reader{rest: value}}
	micros := s.clock()
	if !s.done() {
		return malformed(row)
	}
	return appendTime(row, micros)
}

func textTimestamp(row change.Row, value []byte) change.Row {
	switch string(value) {
	case "infinity":
		return row.AppendInt64(change.TimestampInfinity)
	case "-infinity":
		return row.AppendInt64(change.TimestampNegInfinity)
	}
	s := scanner{reader{rest: value}}
	micros := (s.date() - epochDays) * dayMicros
	s.expect(' ')
	micros += s.clock()
	if s.skip('+') {
		micros -= s.clock()
	} else if s.skip('-') {
		micros += s.clock()
	}
	if !s.done() {
		return malformed(row)
	}
	return appendTimestamp(row, micros)
}

// scanner reads text. Package time cannot: its years have four digits and no era.
type scanner struct{ reader }

func (s *scanner) skip(b byte) bool {
	if len(s.rest) == 0 || s.rest[0] != b {
		return false
	}
	s.rest = s.rest[1:]
	return true
}

func (s *scanner) expect(b byte) {
	if !s.skip(b) {
		s.short = true
	}
}

func (s *scanner) number() (n int64, digits int) {
	for ; digits < len(s.rest) && isDigit(s.rest[digits]); digits++ {
		n = n*10 + int64(s.rest[digits]-'0')
	}
	s.rest, s.short = s.rest[digits:], s.short || digits == 0
	return n, digits
}

func isDigit(b byte) bool { return '0' <= b && b <= '9' }

// date reads days since 1970, and takes the era from the end of the text.
func (s *scanner) date() int64 {
	year, _ := s.number()
	s.expect('-')
	month, _ := s.number()
	s.expect('-')
	day, _ := s.number()
	if era := len(s.rest) - len(" BC"); era >= 0 && string(s.rest[era:]) == " BC" {
		year, s.rest = 1-year, s.rest[:era]
	}
	return time.Date(int(year), time.Month(month), int(day), 0, 0, 0, 0, time.UTC).Unix() / daySeconds
}

// clock reads HH[:MM[:SS[.FFFFFF]]] as microseconds.
func (s *scanner) clock() int64 {
	seconds, _ := s.number()
	for range 2 {
		seconds *= 60
		if s.skip(':') {
			n, _ := s.number()
			seconds += n
		}
	}
	var fraction int64
	if s.skip('.') {
		var digits int
		for fraction, digits = s.number(); digits < 6; digits++ {
			fraction *= 10
		}
	}
	return seconds*secondMicros + fraction
}
