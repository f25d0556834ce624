package transform

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"math"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"penstock/formats/change"
)

// The one-letter escapes of JSON, and the bytes that they stand for.
const (
	escapeLetters = `"\/bfnrt`
	escapedBytes  = "\"\\/\b\f\n\r\t"
)

// maxFloatBytes is more than any float64 takes when written out in full.
const maxFloatBytes = 400

// decoder reads scanned JSON values. Each result is valid until the next call.
type decoder struct {
	buffer []byte
}

// decode returns a value other than null, as the kind that holds it exactly.
func (d *decoder) decode(text []byte) (change.Kind, []byte) {
	switch text[0] {
	case '{', '[':
	case 't':
		d.buffer = append(d.buffer[:0], 1)
		return change.Bool, d.buffer
	case 'f':
		d.buffer = append(d.buffer[:0], 0)
		return change.Bool, d.buffer
	case '"':
		if value, ok := d.unescape(text[1 : len(text)-1]); ok {
			return change.String, value
		}
	default:
		if kind, bits := parseNumber(text); kind != change.JSON {
			d.buffer = binary.LittleEndian.AppendUint64(d.buffer[:0], bits)
			return kind, d.buffer
		}
	}
	return change.JSON, text
}

// unescape returns the text between a string's quotes as UTF-8. It fails on
// half of a surrogate pair, which JSON can spell and UTF-8 cannot.
func (d *decoder) unescape(text []byte) ([]byte, bool) {
	next := bytes.IndexByte(text, '\\')
	if next < 0 {
		return text, true
	}
	out := d.buffer[:0]
	for ; next >= 0; next = bytes.IndexByte(text, '\\') {
		out, text = append(out, text[:next]...), text[next:]
		r, ok := codeUnit(text)
		if !ok {
			out, text = append(out, escapedBytes[strings.IndexByte(escapeLetters, text[1])]), text[2:]
			continue
		}
		if text = text[len(`\u0000`):]; utf16.IsSurrogate(r) {
			low, _ := codeUnit(text)
			if r = utf16.DecodeRune(r, low); r == utf8.RuneError {
				return nil, false
			}
			text = text[len(`\u0000`):]
		}
		out = utf8.AppendRune(out, r)
	}
	out = append(out, text...)
	d.buffer = out
	return out, true
}

// codeUnit reads the \u escape that opens text, if there is one.
func codeUnit(text []byte) (rune, bool) {
	if len(text) < len(`\u0000`) || text[0] != '\\' || text[1] != 'u' {
		return 0, false
	}
	var unit [2]byte
	if _, err := hex.Decode(unit[:], text[2:6]); err != nil {
		return 0, false
	}
	return rune(binary.BigEndian.Uint16(unit[:])), true
}

// parseNumber returns a number's bits as an Int64 if it is written as one, as a
// Float64 if that prints as the same number, and otherwise only the kind JSON.
func parseNumber(text []byte) (change.Kind, uint64) {
	if len(text) > maxFloatBytes {
		return change.JSON, 0
	}
	if !bytes.ContainsAny(text, ".eE") {
		if n, err := strconv.ParseInt(string(text), 10, 64); err == nil {
			return change.Int64, uint64(n)
		}
	}
	f, err := strconv.ParseFloat(string(text), 64)
	if err != nil {
		return change.JSON, 0
	}
	// A float64 keeps any 15 digits, unless it is too near zero.
	if len(text) > 15 || math.Abs(f) < 1e-300 {
		var printed, got, want [32]byte
		shortest := strconv.AppendFloat(printed[:0], f, 'e', -1, 64)
		if !bytes.Equal(significantDigits(got[:0], shortest), significantDigits(want[:0], text)) {
			return change.JSON, 0
		}
	}
	return change.Float64, math.Float64bits(f)
}

func significantDigits(dst, number []byte) []byte {
	for _, b := range number {
		if b == 'e' || b == 'E' {
			break
		}
		if b != '-' && b != '.' {
			dst = append(dst, b)
		}
	}
	return bytes.Trim(dst, "0")
}
