package pgoutput

import (
	"bytes"
	"encoding/hex"
	"math"
	"net/netip"
	"strconv"

	"penstock/formats/change"
)

// A renderFunc appends the text that PostgreSQL gives for a binary value. One
// column that is only known as text turns a whole stream to text, so the common
// types have one.
type renderFunc func(text, value []byte) (longer []byte, ok bool)

func (render renderFunc) decode(row change.Row, value []byte) change.Row {
	longer, ok := render(row, value)
	if !ok {
		return malformed(row)
	}
	return closeValue(longer, len(row))
}

func renderInterval(text, value []byte) ([]byte, bool) {
	r := reader{rest: value}
	micros, days, months := int64(r.uint64()), int32(r.uint32()), int32(r.uint32())
	switch {
	case micros == math.MaxInt64 && days == math.MaxInt32 && months == math.MaxInt32:
		return append(text, "infinity"...), r.done()
	case micros == math.MinInt64 && days == math.MinInt32 && months == math.MinInt32:
		return append(text, "-infinity"...), r.done()
	}
	// A positive part shows its sign when it follows a negative one.
	start, plus := len(text), ""
	for _, part := range [...]struct {
		count int32
		unit  string
	}{{months / 12, " year"}, {months % 12, " mon"}, {days, " day"}} {
		if part.count == 0 {
			continue
		}
		if part.count < 0 {
			plus = "+"
		} else {
			text, plus = append(text, plus...), ""
		}
		text = append(strconv.AppendInt(text, int64(part.count), 10), part.unit...)
		if part.count != 1 {
			text = append(text, 's')
		}
		text = append(text, ' ')
	}
	switch {
	case micros == 0 && len(text) > start:
		return text[:len(text)-1], r.done()
	case micros < 0:
		return appendClock(append(text, '-'), -uint64(micros)), r.done()
	default:
		return appendClock(append(text, plus...), uint64(micros)), r.done()
	}
}

func renderTimeTZ(text, value []byte) ([]byte, bool) {
	r := reader{rest: value}
	text = appendClock(text, r.uint64())
	sign, offset := byte('-'), int64(int32(r.uint32())) // seconds west of Greenwich
	if offset <= 0 {
		sign, offset = '+', -offset
	}
	text = appendClock(append(text, sign), uint64(offset)*secondMicros)
	for range 2 {
		text = bytes.TrimSuffix(text, []byte(":00"))
	}
	return text, r.done()
}

func appendClock(text []byte, micros uint64) []byte {
	seconds, fraction := micros/secondMicros, micros%secondMicros
	text = append(appendPadded(text, seconds/3600, 2), ':')
	text = append(appendPadded(text, seconds/60%60, 2), ':')
	text = appendPadded(text, seconds%60, 2)
	if fraction == 0 {
		return text
	}
	return bytes.TrimRight(appendPadded(append(text, '.'), fraction, 6), "0")
}

func appendPadded(text []byte, n uint64, width int) []byte {
	for limit := uint64(10); width > 1; width, limit = width-1, limit*10 {
		if n < limit {
			text = append(text, '0')
		}
	}
	return strconv.AppendUint(text, n, 10)
}

func renderInet(text, value []byte) ([]byte, bool) {
	r := reader{rest: value}
	r.uint8() // the family, which the length tells too
	prefix, network := int(r.uint8()), r.uint8() != 0
	raw := r.take(int(r.uint8()))
	address, ok := netip.AddrFromSlice(raw)
	if address.Is6() && [12]byte(raw) == [12]byte{} && raw[12]|raw[13] != 0 {
		// PostgreSQL still writes IPv4-compatible addresses with dots.
		text = netip.AddrFrom4([4]byte(raw[12:])).AppendTo(append(text, "::"...))
	} else {
		text = address.AppendTo(text)
	}
	if network || prefix != address.BitLen() {
		text = strconv.AppendInt(append(text, '/'), int64(prefix), 10)
	}
	return text, ok && r.done()
}

func renderMacaddr(text, value []byte) ([]byte, bool) {
	for i := range value {
		if i > 0 {
			text = append(text, ':')
		}
		text = hex.AppendEncode(text, value[i:i+1])
	}
	return text, len(value) == 6 || len(value) == 8
}

func renderBits(text, value []byte) ([]byte, bool) {
	r := reader{rest: value}
	length := int(r.uint32())
	packed := r.take((length + 7) / 8)
	if !r.done() {
		return text, false
	}
	for i := range length {
		text = append(text, '0'+packed[i/8]>>(7-i%8)&1)
	}
	return text, true
}
