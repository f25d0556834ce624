package pgoutput

import (
	"bytes"
	"encoding/binary"
	"math/bits"

	"penstock/formats/change"
)

// The signs of a binary numeric.
const (
	numericPositive    = 0x0000
	numericNegative    = 0x4000
	numericNaN         = 0xC000
	numericInfinity    = 0xD000
	numericNegInfinity = 0xF000
)

const (
	notANumber  = "the value is NaN or infinite, which a decimal column cannot hold"
	tooPrecise  = "the value has more digits than its decimal column"
	moneyDigits = 19
)

var powersOfTen = [...]uint64{1, 10, 100, 1000, 10000}

// numeric is the binary form: groups of four decimal digits, the first of
// which counts 10000^weight.
type numeric struct {
	weight, scale int
	sign          uint16
	groups        []byte
}

func parseNumeric(value []byte) (n numeric, ok bool) {
	if len(value) < 8 {
		return n, false
	}
	n.weight = int(int16(binary.BigEndian.Uint16(value[2:])))
	n.sign = binary.BigEndian.Uint16(value[4:])
	n.scale = int(binary.BigEndian.Uint16(value[6:]))
	n.groups = value[8:]
	return n, len(n.groups) == 2*int(binary.BigEndian.Uint16(value))
}

// group returns the digits that count 10000^power.
func (n *numeric) group(power int) uint64 {
	if i := 2 * (n.weight - power); i >= 0 && i+1 < len(n.groups) {
		return uint64(binary.BigEndian.Uint16(n.groups[i:]))
	}
	return 0
}

// decimalType returns the least decimal that holds every number of a declared
// numeric, whose scale may be negative or exceed its precision.
func decimalType(modifier int32) (t change.Type, fits bool) {
	const headerBytes, scaleBits = 4, 11
	if modifier < headerBytes {
		return t, false
	}
	modifier -= headerBytes
	precision, scale := int(modifier>>16), int(modifier<<(32-scaleBits)>>(32-scaleBits))
	t = change.Type{Kind: change.Decimal, Precision: max(precision, precision-scale, scale), Scale: max(scale, 0)}
	return t, t.Precision <= change.MaxPrecision
}

func decimalCodec(t change.Type) Codec {
	return Codec{
		Type:   t,
		binary: func(row change.Row, value []byte) change.Row { return binaryDecimal(row, value, t.Scale) },
		text:   func(row change.Row, value []byte) change.Row { return textDecimal(row, value, t.Scale) },
	}
}

func binaryDecimal(row change.Row, value []byte, scale int) change.Row {
	n, ok := parseNumeric(value)
	switch {
	case !ok:
		return malformed(row)
	case n.sign != numericPositive && n.sign != numericNegative:
		return row.AppendMisfit(notANumber)
	case n.scale > scale:
		return row.AppendMisfit(tooPrecise)
	}
	var u unscaled
	last := -(scale / 4)
	for power := n.weight; power >= last; power-- {
		u.push(10000, n.group(power))
	}
	if digits := scale % 4; digits > 0 {
		u.push(powersOfTen[digits], n.group(last-1)/powersOfTen[4-digits])
	}
	return u.appendTo(row, n.sign == numericNegative)
}

func textDecimal(row change.Row, value []byte, scale int) change.Row {
	value, negative := bytes.CutPrefix(value, []byte("-"))
	if string(value) == "NaN" || string(value) == "Infinity" {
		return row.AppendMisfit(notANumber)
	}
	whole, fraction, _ := bytes.Cut(value, []byte("."))
	if len(fraction) > scale {
		return row.AppendMisfit(tooPrecise)
	}
	var u unscaled
	if len(whole) == 0 || u.pushDigits(whole)+u.pushDigits(fraction) != len(whole)+len(fraction) {
		return malformed(row)
	}
	for range scale - len(fraction) {
		u.push(10, 0)
	}
	return u.appendTo(row, negative)
}

// moneyCodec needs no locale: in each, the digits are the stored integer's,
// and a minus or parentheses mark a debt.
func moneyCodec(scale int) Codec {
	return Codec{
		Type: change.Type{Kind: change.Decimal, Precision: moneyDigits, Scale: scale},
		binary: func(row change.Row, value []byte) change.Row {
			if len(value) != 8 {
				return malformed(row)
			}
			amount := binary.BigEndian.Uint64(value)
			return row.AppendDecimal(int64(amount)>>63, amount)
		},
		text: func(row change.Row, value []byte) change.Row {
			var u unscaled
			if u.pushDigits(value) == 0 {
				return malformed(row)
			}
			return u.appendTo(row, bytes.ContainsAny(value, "-(−"))
		},
	}
}

// unscaled gathers the digits of a decimal's magnitude.
type unscaled struct {
	high, low uint64
	overflow  bool
}

// push sets u to u*base + digit.
func (u *unscaled) push(base, digit uint64) {
	carry, low := bits.Mul64(u.low, base)
	lost, high := bits.Mul64(u.high, base)
	var bit uint64
	u.low, bit = bits.Add64(low, digit, 0)
	u.high, bit = bits.Add64(high, carry, bit)
	u.overflow = u.overflow || lost|bit|u.high>>63 != 0
}

// pushDigits pushes the digits among text, and counts them.
func (u *unscaled) pushDigits(text []byte) (n int) {
	for _, b := range text {
		if isDigit(b) {
			u.push(10, uint64(b-'0'))
			n++
		}
	}
	return n
}

func (u *unscaled) appendTo(row change.Row, negative bool) change.Row {
	switch {
	case u.overflow:
		return row.AppendMisfit(tooPrecise)
	case negative:
		low, borrow := bits.Sub64(0, u.low, 0)
		return row.AppendDecimal(int64(-u.high-borrow), low)
	default:
		return row.AppendDecimal(int64(u.high), u.low)
	}
}

func renderNumeric(text, value []byte) ([]byte, bool) {
	n, ok := parseNumeric(value)
	switch n.sign {
	case numericNaN:
		return append(text, "NaN"...), ok
	case numericInfinity:
		return append(text, "Infinity"...), ok
	case numericNegInfinity:
		return append(text, "-Infinity"...), ok
	case numericNegative:
		text = append(text, '-')
	}
	first := max(n.weight, 0)
	text = appendPadded(text, n.group(first), 1)
	for power := first - 1; power >= 0; power-- {
		text = appendPadded(text, n.group(power), 4)
	}
	if n.scale == 0 {
		return text, ok
	}
	text = append(text, '.')
	end := len(text) + n.scale
	for power := -1; len(text) < end; power-- {
		text = appendPadded(text, n.group(power), 4)
	}
	return text[:end], ok
}
