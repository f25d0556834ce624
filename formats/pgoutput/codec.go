package pgoutput

import (
	"encoding/binary"
	"slices"

	"penstock/formats/change"
)

// The OIDs of built-in types, which are the same on every server.
const (
	oidBool        = 16
	oidBytea       = 17
	oidName        = 19
	oidInt8        = 20
	oidInt2        = 21
	oidInt4        = 23
	OIDText        = 25
	oidOID         = 26
	oidJSON        = 114
	oidCIDR        = 650
	oidFloat4      = 700
	oidFloat8      = 701
	oidMacaddr8    = 774
	OIDMoney       = 790
	oidMacaddr     = 829
	oidInet        = 869
	oidBpchar      = 1042
	OIDVarchar     = 1043
	oidDate        = 1082
	oidTime        = 1083
	oidTimestamp   = 1114
	oidTimestampTZ = 1184
	oidInterval    = 1186
	oidTimeTZ      = 1266
	oidBit         = 1560
	oidVarbit      = 1562
	oidNumeric     = 1700
	oidUUID        = 2950
	oidJSONB       = 3802
)

// Type is a column's type, with its domains unwrapped.
type Type struct {
	// OID is the type of the value, or of an array's elements. A type that is
	// sent as text in binary mode too, such as an enum, is given as OIDText.
	OID uint32
	// Modifier is the type modifier. For money, which has none, it is the
	// number of decimal places in the server's locale.
	Modifier  int32
	Array     bool
	Delimiter byte // between an array's elements
	AsText    bool // carry the whole value as PostgreSQL's text
}

// A decodeFunc appends one cell: the value, or a misfit.
type decodeFunc func(row change.Row, value []byte) change.Row

// Codec decodes the values of one column.
type Codec struct {
	Type         change.Type
	binary, text decodeFunc // binary is nil if only text can be decoded
}

func scalar(kind change.Kind, binary, text decodeFunc) Codec {
	return Codec{change.Type{Kind: kind}, binary, text}
}

func rendered(render renderFunc) Codec {
	return scalar(change.String, render.decode, decodeString)
}

var (
	textOnly    = scalar(change.String, nil, decodeString)
	plainString = scalar(change.String, decodeString, decodeString)

	scalars = map[uint32]Codec{
		oidBool:        scalar(change.Bool, binaryBool, textBool),
		oidInt2:        scalar(change.Int16, binaryInt16, textInt16),
		oidInt4:        scalar(change.Int32, binaryInt32, textInt32),
		oidInt8:        scalar(change.Int64, binaryInt64, textInt64),
		oidOID:         scalar(change.Int64, binaryOID, textInt64),
		oidFloat4:      scalar(change.Float32, binaryFloat32, textFloat32),
		oidFloat8:      scalar(change.Float64, binaryFloat64, textFloat64),
		oidDate:        scalar(change.Date, binaryDate, textDate),
		oidTime:        scalar(change.Time, binaryTime, textTime),
		oidTimestamp:   scalar(change.Timestamp, binaryTimestamp, textTimestamp),
		oidTimestampTZ: scalar(change.TimestampTZ, binaryTimestamp, textTimestamp),
		oidUUID:        scalar(change.UUID, binaryUUID, textUUID),
		oidBytea:       scalar(change.Bytes, change.Row.AppendValue, textBytes),
		oidJSON:        scalar(change.JSON, decodeString, decodeString),
		oidJSONB:       scalar(change.JSON, binaryJSONB, decodeString),
		OIDText:        plainString,
		OIDVarchar:     plainString,
		oidBpchar:      plainString,
		oidName:        plainString,
		oidNumeric:     rendered(renderNumeric),
		oidInterval:    rendered(renderInterval),
		oidTimeTZ:      rendered(renderTimeTZ),
		oidInet:        rendered(renderInet),
		oidCIDR:        rendered(renderInet),
		oidMacaddr:     rendered(renderMacaddr),
		oidMacaddr8:    rendered(renderMacaddr),
		oidBit:         rendered(renderBits),
		oidVarbit:      rendered(renderBits),
	}
)

// NewCodec returns the codec for a type. One that it does not know is text.
func NewCodec(t Type) Codec {
	codec, known := scalars[t.OID]
	switch {
	case t.AsText && !t.Array && (codec.Type.Kind == change.String || codec.Type.Kind == change.JSON):
		return scalar(change.String, codec.binary, decodeString)
	case t.AsText:
		return textOnly
	case t.OID == OIDMoney:
		codec = moneyCodec(int(t.Modifier))
	case t.OID == oidNumeric:
		if decimal, fits := decimalType(t.Modifier); fits {
			codec = decimalCodec(decimal)
		}
	case !known:
		codec = textOnly
	}
	if t.Array {
		return listCodec(codec, t.Delimiter)
	}
	return codec
}

// Binary reports whether the codec decodes the type's binary form.
func (c *Codec) Binary() bool { return c.binary != nil }

// ViaText returns the codec for a query that selects the column's text, whose
// binary form is that text.
func (c *Codec) ViaText() Codec { return Codec{c.Type, c.text, c.text} }

// AppendBinary appends the cell for a value in the type's binary form.
func (c *Codec) AppendBinary(row change.Row, value []byte) change.Row {
	if c.binary == nil {
		return malformed(row)
	}
	return c.binary(row, value)
}

// AppendText appends the cell for a value as the type's output function gives it.
func (c *Codec) AppendText(row change.Row, value []byte) change.Row { return c.text(row, value) }

func malformed(row change.Row) change.Row {
	return row.AppendMisfit("the value is not in the form that its type prescribes")
}

// closeValue turns row[start:], whose length was not known beforehand, into a cell.
func closeValue(row change.Row, start int) change.Row {
	var tag [binary.MaxVarintLen64]byte
	return slices.Insert(row, start, change.Row(tag[:0]).AppendLength(len(row)-start)...)
}
