package columnar

import (
	"github.com/apache/arrow-go/v18/arrow"

	"penstock/formats/change"
)

// Arrow has no infinite times. These stand in for them: the first and the last
// moment of the years 1 to 9999, which is the range that every reader takes.
const (
	FirstDate      = -719_162
	LastDate       = 2_932_896
	FirstTimestamp = FirstDate * microsPerDay
	LastTimestamp  = (LastDate+1)*microsPerDay - 1

	microsPerDay = 24 * 60 * 60 * 1_000_000
)

var arrowTypes = [...]arrow.DataType{
	change.Bool:        arrow.FixedWidthTypes.Boolean,
	change.Int16:       arrow.PrimitiveTypes.Int16,
	change.Int32:       arrow.PrimitiveTypes.Int32,
	change.Int64:       arrow.PrimitiveTypes.Int64,
	change.Float32:     arrow.PrimitiveTypes.Float32,
	change.Float64:     arrow.PrimitiveTypes.Float64,
	change.Date:        arrow.FixedWidthTypes.Date32,
	change.Time:        arrow.FixedWidthTypes.Time64us,
	change.Timestamp:   &arrow.TimestampType{Unit: arrow.Microsecond},
	change.TimestampTZ: &arrow.TimestampType{Unit: arrow.Microsecond, TimeZone: "UTC"},
	change.UUID:        &arrow.FixedSizeBinaryType{ByteWidth: 16},
	change.String:      arrow.BinaryTypes.String,
	change.JSON:        arrow.BinaryTypes.String,
	change.Bytes:       arrow.BinaryTypes.Binary,
}

func arrowType(t change.Type) arrow.DataType {
	switch {
	case t.List:
		t.List = false
		return arrow.ListOf(arrowType(t))
	case t.Kind == change.Decimal:
		return &arrow.Decimal128Type{Precision: int32(t.Precision), Scale: int32(t.Scale)}
	default:
		return arrowTypes[t.Kind]
	}
}

// An Infinity pairs an infinite value with the finite one that stands in for it.
type Infinity struct{ Value, StandIn int64 }

var (
	dateInfinities      = []Infinity{{change.DateNegInfinity, FirstDate}, {change.DateInfinity, LastDate}}
	timestampInfinities = []Infinity{{change.TimestampNegInfinity, FirstTimestamp}, {change.TimestampInfinity, LastTimestamp}}
)

// Infinities lists the values of a kind that a batch does not hold as they are.
func Infinities(kind change.Kind) []Infinity {
	switch kind {
	case change.Date:
		return dateInfinities
	case change.Timestamp, change.TimestampTZ:
		return timestampInfinities
	default:
		return nil
	}
}

// replaceInfinities gives each infinite time among values its stand-in.
func replaceInfinities(kind change.Kind, values []byte) {
	for _, infinity := range Infinities(kind) {
		if kind == change.Date {
			replace(arrow.GetData[int32](values), int32(infinity.Value), int32(infinity.StandIn))
		} else {
			replace(arrow.GetData[int64](values), infinity.Value, infinity.StandIn)
		}
	}
}

func replace[T comparable](values []T, old, replacement T) {
	for i, value := range values {
		if value == old {
			values[i] = replacement
		}
	}
}
