package parquet

import (
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/klauspost/compress/zstd"
)

const zstdLevel = 1

// pageCodec is arrow-go's zstd, but for the level that we write. arrow-go's own
// encoders hold 8 MiB of history each, which no page can use.
type pageCodec struct {
	compress.ErrorCodec
	encoder *zstd.Encoder
}

func (c pageCodec) EncodeLevel(dst, src []byte, level int) []byte {
	if level != zstdLevel {
		return c.ErrorCodec.EncodeLevel(dst, src, level)
	}
	return c.encoder.EncodeAll(src, dst[:0])
}

var zstdCodec = registerPageCodec()

// registerPageCodec is the only way to give arrow-go's writer a codec.
func registerPageCodec() pageCodec {
	builtIn, _ := compress.GetCodec(compress.Codecs.Zstd) // it is always there
	encoder, _ := zstd.NewWriter(nil,                     // the options are valid
		zstd.WithEncoderLevel(zstd.EncoderLevelFromZstd(zstdLevel)), zstd.WithWindowSize(512<<10),
		zstd.WithZeroFrames(true), zstd.WithAllLitEntropyCompression(true))
	codec := pageCodec{builtIn.(compress.ErrorCodec), encoder}
	compress.RegisterCodec(compress.Codecs.Zstd, codec)
	return codec
}
