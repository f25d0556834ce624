package change

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"
)

// AppendText appends a value's canonical text. Equal values have the same text
// whatever the width of their columns, and PostgreSQL reads it back exactly.
// Hashes are taken over it, so it never changes.
func AppendText(dst []byte, t Type, value []byte) []byte {
	if t.List {
		return appendList(dst, t, value)
	}
	switch t.Kind {
	case Bool:
		return strconv.AppendBool(dst, value[0] != 0)
	case Int16, Int32, Int64:
		return strconv.AppendInt(dst, Int(value), 10)
	case Float32:
		return appendFloat(dst, float64(math.Float32frombits(uint32(Int(value)))), 32)
	case Float64:
		return appendFloat(dst, math.Float64frombits(uint64(Int(value))), 64)
	case Decimal:
		return appendDecimal(dst, value, t.Scale)
	case Time:
		return time.UnixMicro(Int(value)).UTC().AppendFormat(dst, "15:04:05.999999")
	case Date, Timestamp, TimestampTZ:
		return appendMoment(dst, t.Kind, Int(value))
	case UUID:
		for _, group := range [...][]byte{value[:4], value[4:6], value[6:8], value[8:10]} {
			dst = append(hex.AppendEncode(dst, group), '-')
		}
		return hex.AppendEncode(dst, value[10:])
	case Bytes:
		return hex.AppendEncode(append(dst, `\x`...), value)
	default:
		return append(dst, value...)
	}
}

func appendFloat(dst []byte, f float64, bits int) []byte {
	switch {
	case math.IsInf(f, 1):
		return append(dst, "Infinity"...)
	case math.IsInf(f, -1):
		return append(dst, "-Infinity"...)
	default:
		return strconv.AppendFloat(dst, f, 'f', -1, bits)
	}
}

// appendDecimal leaves out zeros that end the fraction.
func appendDecimal(dst, value []byte, scale int) []byte {
	low, high := binary.LittleEndian.Uint64(value), int64(binary.LittleEndian.Uint64(value[8:]))
	var digits string
	if high == int64(low)>>63 {
		digits = strconv.FormatInt(int64(low), 10)
	} else {
		n := big.NewInt(high)
		digits = n.Lsh(n, 64).Add(n, new(big.Int).SetUint64(low)).String()
	}
	if digits[0] == '-' {
		dst, digits = append(dst, '-'), digits[1:]
	}
	if len(digits) <= scale {
		digits = strings.Repeat("0", scale+1-len(digits)) + digits
	}
	point := len(digits) - scale
	dst = append(dst, digits[:point]...)
	if fraction := strings.TrimRight(digits[point:], "0"); fraction != "" {
		dst = append(append(dst, '.'), fraction...)
	}
	return dst
}

func appendMoment(dst []byte, kind Kind, n int64) []byte {
	moment, layout := time.UnixMicro(n), "-01-02 15:04:05.999999"
	least, greatest := int64(TimestampNegInfinity), int64(TimestampInfinity)
	if kind == Date {
		moment, layout = time.Unix(n*24*60*60, 0), "-01-02"
		least, greatest = DateNegInfinity, DateInfinity
	}
	switch n {
	case least:
		return append(dst, "-infinity"...)
	case greatest:
		return append(dst, "infinity"...)
	}
	moment = moment.UTC()
	year, era := moment.Year(), ""
	if year <= 0 {
		year, era = 1-year, " BC"
	}
	dst = moment.AppendFormat(fmt.Appendf(dst, "%04d", year), layout)
	if kind == TimestampTZ {
		dst = append(dst, "+00"...)
	}
	return append(dst, era...)
}

// appendList quotes every element, so that none reads as NULL or a separator.
func appendList(dst []byte, t Type, elements Row) []byte {
	t.List = false
	dst = append(dst, '{')
	for first := true; len(elements) > 0; first = false {
		if !first {
			dst = append(dst, ',')
		}
		var element Cell
		if element, elements = elements.Next(); element.State != Value {
			dst = append(dst, "NULL"...)
			continue
		}
		dst = append(dst, '"')
		for _, b := range AppendText(nil, t, element.Bytes) {
			if b == '"' || b == '\\' {
				dst = append(dst, '\\')
			}
			dst = append(dst, b)
		}
		dst = append(dst, '"')
	}
	return append(dst, '}')
}
