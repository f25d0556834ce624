package parquet

import (
	"fmt"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"

	"penstock/formats/change"
)

// An encoder hands arrays to column writers, as levels and values without
// gaps. Its fields are scratch space, shared by all columns.
type encoder struct {
	definitions, repetitions []int16

	bools    []bool
	int32s   []int32
	int64s   []int64
	float32s []float32
	float64s []float64
	strings  []parquet.ByteArray
	fixed    []parquet.FixedLenByteArray
	reversed []byte
}

// leafOf returns the array that holds a column's values.
func leafOf(column arrow.Array) arrow.Array {
	if list, ok := column.(*array.List); ok {
		return list.ListValues()
	}
	return column
}

// write appends a column to its chunk, and counts its NaNs.
func (e *encoder) write(chunk file.ColumnChunkWriter, field Field, column arrow.Array) (nans int64, err error) {
	definitions, repetitions := e.levels(field, column)
	leaf := leafOf(column)
	n, data := leaf.Len(), leaf.Data().Buffers()[1].Bytes()
	switch chunk := chunk.(type) {
	case *file.BooleanColumnChunkWriter:
		for i := range resize(&e.bools, n) {
			e.bools[i] = bitutil.BitIsSet(data, i)
		}
		_, err = chunk.WriteBatch(present(&e.bools, e.bools, leaf), definitions, repetitions)
	case *file.Int32ColumnChunkWriter:
		_, err = chunk.WriteBatch(present(&e.int32s, integers(&e.int32s, field.Type.Kind, data), leaf), definitions, repetitions)
	case *file.Int64ColumnChunkWriter:
		_, err = chunk.WriteBatch(present(&e.int64s, integers(&e.int64s, field.Type.Kind, data), leaf), definitions, repetitions)
	case *file.Float32ColumnChunkWriter:
		values := present(&e.float32s, arrow.GetData[float32](data), leaf)
		nans = admitNaNs(chunk, values)
		_, err = chunk.WriteBatch(values, definitions, repetitions)
	case *file.Float64ColumnChunkWriter:
		values := present(&e.float64s, arrow.GetData[float64](data), leaf)
		nans = admitNaNs(chunk, values)
		_, err = chunk.WriteBatch(values, definitions, repetitions)
	case *file.ByteArrayColumnChunkWriter:
		_, err = chunk.WriteBatch(present(&e.strings, e.byteArrays(leaf), leaf), definitions, repetitions)
	case *file.FixedLenByteArrayColumnChunkWriter:
		values := e.fixedArrays(field.Type.Kind, data, chunk.Descr().TypeLength())
		_, err = chunk.WriteBatch(present(&e.fixed, values, leaf), definitions, repetitions)
	default:
		err = fmt.Errorf("no encoder for %s", chunk.Type())
	}
	return nans, err
}

// levels says where the column's NULLs and lists are. A level that the field
// cannot have is nil.
func (e *encoder) levels(field Field, column arrow.Array) (definitions, repetitions []int16) {
	if list, ok := column.(*array.List); ok {
		return e.listLevels(field, list)
	}
	if field.Required {
		return nil, nil
	}
	definitions = resize(&e.definitions, column.Len())
	for i := range definitions {
		definitions[i] = 1
	}
	if column.NullN() > 0 {
		validity := column.NullBitmapBytes()
		for i := range definitions {
			definitions[i] = int16(validity[i/8] >> (i % 8) & 1)
		}
	}
	return definitions, nil
}

func (e *encoder) listLevels(field Field, lists *array.List) (definitions, repetitions []int16) {
	empty := int16(1)
	if field.Required {
		empty = 0
	}
	definitions, repetitions = e.definitions[:0], e.repetitions[:0]
	offsets, elements := lists.Offsets(), lists.ListValues()
	for i := range lists.Len() {
		start, end := int(offsets[i]), int(offsets[i+1])
		if lists.IsNull(i) {
			definitions, repetitions = append(definitions, 0), append(repetitions, 0)
		} else if start == end {
			definitions, repetitions = append(definitions, empty), append(repetitions, 0)
		}
		for j := start; j < end; j++ {
			level := empty + 2
			if elements.IsNull(j) {
				level--
			}
			definitions, repetitions = append(definitions, level), append(repetitions, int16(min(j-start, 1)))
		}
	}
	e.definitions, e.repetitions = definitions, repetitions
	return definitions, repetitions
}

func (e *encoder) byteArrays(leaf arrow.Array) []parquet.ByteArray {
	buffers := leaf.Data().Buffers()
	offsets, data := arrow.GetData[int32](buffers[1].Bytes()), buffers[2].Bytes()
	if data == nil {
		data = []byte{} // statistics take nil for no value, not for an empty one
	}
	values := resize(&e.strings, leaf.Len())
	for i := range values {
		values[i] = data[offsets[i]:offsets[i+1]]
	}
	return values
}

// fixedArrays splits UUIDs, or turns decimals big-endian and cuts them to length.
func (e *encoder) fixedArrays(kind change.Kind, data []byte, length int) []parquet.FixedLenByteArray {
	const width = 16
	values := resize(&e.fixed, len(data)/width)
	if kind == change.Decimal {
		e.reversed = append(e.reversed[:0], data...)
		data = e.reversed
	}
	for i := range values {
		values[i] = data[i*width:][:length]
		if kind == change.Decimal {
			slices.Reverse(values[i])
		}
	}
	return values
}

// integers views data as integers, converted in scratch if they are of another width.
func integers[T int32 | int64](scratch *[]T, kind change.Kind, data []byte) []T {
	switch kind {
	case change.Int16:
		narrow := arrow.GetData[int16](data)
		values := resize(scratch, len(narrow))
		for i := range values {
			values[i] = T(narrow[i])
		}
		return values
	case change.Decimal:
		halves := arrow.GetData[int64](data)
		values := resize(scratch, len(halves)/2)
		for i := range values {
			values[i] = T(halves[2*i])
		}
		return values
	default:
		return arrow.GetData[T](data)
	}
}

// present returns the values that are not NULL. They may already be in scratch.
func present[T any](scratch *[]T, values []T, leaf arrow.Array) []T {
	if leaf.NullN() == 0 {
		return values
	}
	kept, validity := (*scratch)[:0], leaf.NullBitmapBytes()
	for i, value := range values {
		if bitutil.BitIsSet(validity, i) {
			kept = append(kept, value)
		}
	}
	*scratch = kept
	return kept
}

func resize[T any](scratch *[]T, n int) []T {
	*scratch = slices.Grow((*scratch)[:0], n)[:n]
	return *scratch
}

// admitNaNs counts the NaNs that are about to join a page, and widens its
// bounds to match anything: readers take bounds of [5, 5] to rule out x != 5.
func admitNaNs[T float32 | float64](chunk file.ColumnChunkWriter, values []T) (n int64) {
	for _, value := range values {
		if math.IsNaN(float64(value)) {
			n++
		}
	}
	if bounds, ok := chunk.PageStatistics().(interface{ SetMinMax(least, greatest T) }); ok && n > 0 {
		bounds.SetMinMax(T(math.Inf(-1)), T(math.Inf(1)))
	}
	return n
}
