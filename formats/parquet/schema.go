// Package parquet writes Arrow batches as Parquet files, and reads the files
// back as rows.
//
// The files keep to what every reader knows: version 1 data pages, plain and
// dictionary encodings, zstd, and three-level lists. Types are stored as the
// Iceberg specification asks, and columns are found by field id, never by name.
//
// arrow-go writes, because it takes whole columns at a time. parquet-go reads,
// because it can seek to a row.
package parquet

import (
	"math"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/schema"

	"penstock/formats/change"
)

// Field is one column of a file.
type Field struct {
	ID       int // the elements of a list have the next id
	Name     string
	Type     change.Type
	Required bool
}

// The most digits of a decimal that is stored as an integer.
const (
	maxInt32Digits = 9
	maxInt64Digits = 18
)

func rootNode(fields []Field) (*schema.GroupNode, error) {
	nodes := make(schema.FieldList, len(fields))
	for i, field := range fields {
		var err error
		if nodes[i], err = field.node(); err != nil {
			return nil, err
		}
	}
	return schema.NewGroupNode("table", parquet.Repetitions.Required, nodes, -1)
}

func (f Field) node() (schema.Node, error) {
	repetition := parquet.Repetitions.Optional
	if f.Required {
		repetition = parquet.Repetitions.Required
	}
	if !f.Type.List {
		logical, physical, length := storedAs(f.Type)
		return schema.NewPrimitiveNodeLogical(f.Name, repetition, logical, physical, length, int32(f.ID))
	}
	f.Type.List = false
	element, err := Field{ID: f.ID + 1, Name: "element", Type: f.Type}.node()
	if err != nil {
		return nil, err
	}
	list, err := schema.NewGroupNode("list", parquet.Repetitions.Repeated, schema.FieldList{element}, -1)
	if err != nil {
		return nil, err
	}
	return schema.NewGroupNodeLogical(f.Name, repetition, schema.FieldList{list}, schema.ListLogicalType{}, int32(f.ID))
}

func storedAs(t change.Type) (logical schema.LogicalType, physical parquet.Type, length int) {
	switch t.Kind {
	case change.Bool:
		return schema.NoLogicalType{}, parquet.Types.Boolean, -1
	case change.Int16, change.Int32:
		return schema.NoLogicalType{}, parquet.Types.Int32, -1
	case change.Int64:
		return schema.NoLogicalType{}, parquet.Types.Int64, -1
	case change.Float32:
		return schema.NoLogicalType{}, parquet.Types.Float, -1
	case change.Float64:
		return schema.NoLogicalType{}, parquet.Types.Double, -1
	case change.Decimal:
		logical = schema.NewDecimalLogicalType(int32(t.Precision), int32(t.Scale))
		switch {
		case t.Precision <= maxInt32Digits:
			return logical, parquet.Types.Int32, -1
		case t.Precision <= maxInt64Digits:
			return logical, parquet.Types.Int64, -1
		default:
			bitsWithSign := float64(t.Precision)*math.Log2(10) + 1
			return logical, parquet.Types.FixedLenByteArray, int(math.Ceil(bitsWithSign / 8))
		}
	case change.Date:
		return schema.DateLogicalType{}, parquet.Types.Int32, -1
	case change.Time:
		return schema.NewTimeLogicalType(false, schema.TimeUnitMicros), parquet.Types.Int64, -1
	case change.Timestamp, change.TimestampTZ:
		return schema.NewTimestampLogicalType(t.Kind == change.TimestampTZ, schema.TimeUnitMicros), parquet.Types.Int64, -1
	case change.UUID:
		return schema.UUIDLogicalType{}, parquet.Types.FixedLenByteArray, 16
	case change.String, change.JSON:
		return schema.StringLogicalType{}, parquet.Types.ByteArray, -1
	default:
		return schema.NoLogicalType{}, parquet.Types.ByteArray, -1
	}
}
