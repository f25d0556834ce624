package pgoutput

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"math"
	"strconv"
	"unicode/utf8"

	"penstock/formats/change"
)

// decodeString checks the text, since a SQL_ASCII database stores any bytes.
func decodeString(row change.Row, value []byte) change.Row {
	if !utf8.Valid(value) {
		return row.AppendMisfit("the text is not valid UTF-8")
	}
	return row.AppendValue(value)
}

func binaryJSONB(row change.Row, value []byte) change.Row {
	const version = 1
	if len(value) == 0 || value[0] != version {
		return malformed(row)
	}
	return decodeString(row, value[1:])
}

func binaryBool(row change.Row, value []byte) change.Row {
	if len(value) != 1 {
		return malformed(row)
	}
	return row.AppendBool(value[0] != 0)
}

func textBool(row change.Row, value []byte) change.Row {
	if string(value) != "t" && string(value) != "f" {
		return malformed(row)
	}
	return row.AppendBool(value[0] == 't')
}

func binaryInt16(row change.Row, value []byte) change.Row {
	if len(value) != 2 {
		return malformed(row)
	}
	return row.AppendInt16(int16(binary.BigEndian.Uint16(value)))
}

func binaryInt32(row change.Row, value []byte) change.Row {
	if len(value) != 4 {
		return malformed(row)
	}
	return row.AppendInt32(int32(binary.BigEndian.Uint32(value)))
}

func binaryInt64(row change.Row, value []byte) change.Row {
	if len(value) != 8 {
		return malformed(row)
	}
	return row.AppendInt64(int64(binary.BigEndian.Uint64(value)))
}

func binaryOID(row change.Row, value []byte) change.Row {
	if len(value) != 4 {
		return malformed(row)
	}
	return row.AppendInt64(int64(binary.BigEndian.Uint32(value)))
}

func textInt16(row change.Row, value []byte) change.Row {
	n, err := strconv.ParseInt(string(value), 10, 16)
	if err != nil {
		return malformed(row)
	}
	return row.AppendInt16(int16(n))
}

func textInt32(row change.Row, value []byte) change.Row {
	n, err := strconv.ParseInt(string(value), 10, 32)
	if err != nil {
		return malformed(row)
	}
	return row.AppendInt32(int32(n))
}

func textInt64(row change.Row, value []byte) change.Row {
	n, err := strconv.ParseInt(string(value), 10, 64)
	if err != nil {
		return malformed(row)
	}
	return row.AppendInt64(n)
}

// PostgreSQL has one NaN, whatever its bits, and text carries none of them. So
// that a key is the same in both forms, every NaN gets these.
const (
	nan32 = 0x7FC00000
	nan64 = 0x7FF8000000000000
)

func appendFloat32(row change.Row, f float32) change.Row {
	if math.IsNaN(float64(f)) {
		return row.AppendInt32(nan32)
	}
	return row.AppendInt32(int32(math.Float32bits(f)))
}

func appendFloat64(row change.Row, f float64) change.Row {
	if math.IsNaN(f) {
		return row.AppendInt64(nan64)
	}
	return row.AppendInt64(int64(math.Float64bits(f)))
}

func binaryFloat32(row change.Row, value []byte) change.Row {
	if len(value) != 4 {
		return malformed(row)
	}
	return appendFloat32(row, math.Float32frombits(binary.BigEndian.Uint32(value)))
}

func binaryFloat64(row change.Row, value []byte) change.Row {
	if len(value) != 8 {
		return malformed(row)
	}
	return appendFloat64(row, math.Float64frombits(binary.BigEndian.Uint64(value)))
}

func textFloat32(row change.Row, value []byte) change.Row {
	f, err := strconv.ParseFloat(string(value), 32)
	if err != nil {
		return malformed(row)
	}
	return appendFloat32(row, float32(f))
}

func textFloat64(row change.Row, value []byte) change.Row {
	f, err := strconv.ParseFloat(string(value), 64)
	if err != nil {
		return malformed(row)
	}
	return appendFloat64(row, f)
}

func binaryUUID(row change.Row, value []byte) change.Row {
	if len(value) != 16 {
		return malformed(row)
	}
	return row.AppendValue(value)
}

func textUUID(row change.Row, value []byte) change.Row {
	if len(value) != 36 {
		return malformed(row)
	}
	return appendHex(row, 16, value[:8], value[9:13], value[14:18], value[19:23], value[24:])
}

func textBytes(row change.Row, value []byte) change.Row {
	digits, ok := bytes.CutPrefix(value, []byte(`\x`))
	if !ok {
		return malformed(row)
	}
	return appendHex(row, len(digits)/2, digits)
}

func appendHex(row change.Row, length int, groups ...[]byte) change.Row {
	longer := row.AppendLength(length)
	for _, digits := range groups {
		var err error
		if longer, err = hex.AppendDecode(longer, digits); err != nil {
			return malformed(row)
		}
	}
	return longer
}
