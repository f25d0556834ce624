package parquet

import (
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/schema"
)

const (
	// Each column has an open page, so the pages of a wide table are smaller.
	openPagesBytes = 2 << 20
	minPageBytes   = 8 << 10
	maxPageBytes   = 64 << 10

	// A sample outside these bounds says too little, or costs too much.
	minSampleBytes = 4 << 10
	maxSampleBytes = 32 << 10
)

// chooseProperties spares each column the work that a sample shows to be
// wasted: a dictionary of values that do not repeat, and compression that
// saves under a twentieth.
func chooseProperties(leaves *schema.Schema, sample arrow.RecordBatch) *parquet.WriterProperties {
	pageBytes := int64(min(max(openPagesBytes/max(leaves.NumColumns(), 1), minPageBytes), maxPageBytes))
	properties := []parquet.WriterProperty{
		parquet.WithAllocator(recycler),
		parquet.WithBatchSize(math.MaxInt32), // a page ends between batches, never inside one
		parquet.WithDataPageSize(pageBytes),
		parquet.WithDictionaryPageSizeLimit(pageBytes),
		parquet.WithDictionaryDefault(false),
		parquet.WithCompression(compress.Codecs.Zstd),
		parquet.WithCompressionLevel(zstdLevel),
		parquet.WithPageIndexEnabled(true), // lets a reader go straight to a row's page
	}
	for i, column := range sample.Columns() {
		path, values := leaves.Column(i).Path(), leafOf(column)
		if leaves.Column(i).LogicalType().Equals(schema.UUIDLogicalType{}) {
			// ClickHouse orders UUIDs by their second halves, so true bounds
			// make it skip rows that match, or refuse the file.
			properties = append(properties, parquet.WithStatsFor(path, false))
		}
		switch {
		case values.DataType().ID() == arrow.BOOL || values.NullN() == values.Len():
		case repeats(values):
			properties = append(properties, parquet.WithDictionaryFor(path, true))
		case incompressible(values):
			properties = append(properties, parquet.WithCompressionFor(path, compress.Codecs.Uncompressed))
		}
	}
	return parquet.NewWriterProperties(properties...)
}

// repeats reports whether each value comes four times on average.
func repeats(values arrow.Array) bool {
	if arrow.IsFloating(values.DataType().ID()) {
		return false // a dictionary may take -0 for 0, and one NaN for another
	}
	distinct, limit := map[string]struct{}{}, (values.Len()-values.NullN())/4
	for i := 0; i < values.Len() && len(distinct) <= limit; i++ {
		value := rawValues(values, i, i+1)
		if _, seen := distinct[string(value)]; !seen && values.IsValid(i) {
			distinct[string(value)] = struct{}{}
		}
	}
	return len(distinct) <= limit
}

func incompressible(values arrow.Array) bool {
	sample := rawValues(values, 0, values.Len())
	sample = sample[:min(len(sample), maxSampleBytes)]
	return len(sample) >= minSampleBytes && len(zstdCodec.EncodeLevel(nil, sample, zstdLevel)) > len(sample)*19/20
}

// rawValues returns the bytes of values[from:to], which are not booleans.
func rawValues(values arrow.Array, from, to int) []byte {
	buffers := values.Data().Buffers()
	if fixed, ok := values.DataType().(arrow.FixedWidthDataType); ok {
		return buffers[1].Bytes()[from*fixed.Bytes() : to*fixed.Bytes()]
	}
	offsets := arrow.GetData[int32](buffers[1].Bytes())
	return buffers[2].Bytes()[offsets[from]:offsets[to]]
}
