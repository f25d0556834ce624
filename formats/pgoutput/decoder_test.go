package pgoutput

import (
	"encoding/binary"
	"maps"
	"math/big"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"penstock/formats/change"
)

// wire lays out numbers, bytes and zero-terminated strings as a message does.
func wire(parts ...any) (message []byte) {
	for _, part := range parts {
		switch part := part.(type) {
		case rune:
			message = append(message, byte(part))
		case string:
			message = append(append(message, part...), 0)
		default:
			message, _ = binary.Append(message, binary.BigEndian, part)
		}
	}
	return message
}

func counted(value []byte) []byte { return wire(uint32(len(value)), value) }

func modifier(precision, scale int32) int32 { return precision<<16 | scale&0x7ff + 4 }

func drawTuple(t *rapid.T, columns int) []byte {
	tuple := wire(uint16(columns))
	for range columns {
		kind := rapid.SampledFrom([]rune("nutb")).Draw(t, "kind")
		if tuple = append(tuple, byte(kind)); kind == 't' || kind == 'b' {
			tuple = append(tuple, counted([]byte(rapid.StringN(0, 200, -1).Draw(t, "value")))...)
		}
	}
	return tuple
}

func rowOf(tuple *pglogrepl.TupleData, null change.State) (row change.Row) {
	if tuple == nil {
		return nil
	}
	for _, column := range tuple.Columns {
		state := map[byte]change.State{'n': null, 'u': change.Unchanged, 't': change.Value, 'b': change.Value}[column.DataType]
		row = row.Append(change.Cell{State: state, Bytes: column.Data})
	}
	return row
}

func TestChangesAgreeWithPglogrepl(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		columns := rapid.IntRange(1, 5).Draw(t, "columns")
		table := Table{Codecs: slices.Repeat([]Codec{NewCodec(Type{OID: OIDText})}, columns)}
		shape := rapid.SampledFrom([]string{"IN", "UN", "UKN", "UON", "DK", "DO"}).Draw(t, "shape")
		message := wire(shape[0], uint32(7))
		for _, part := range shape[1:] {
			message = wire(message, part, drawTuple(t, columns))
		}
		oldNull := change.Null
		if shape[1] == 'K' {
			oldNull = change.Unchanged
		}

		parsed, err := pglogrepl.Parse(message)
		require.NoError(t, err)
		var want change.Change
		switch m := parsed.(type) {
		case *pglogrepl.InsertMessage:
			want = change.Change{Op: change.Insert, Row: rowOf(m.Tuple, change.Null)}
		case *pglogrepl.UpdateMessage:
			want = change.Change{Op: change.Update, Row: rowOf(m.NewTuple, change.Null), Old: rowOf(m.OldTuple, oldNull)}
		case *pglogrepl.DeleteMessage:
			want = change.Change{Op: change.Delete, Old: rowOf(m.OldTuple, oldNull)}
		}
		var decoder Decoder
		got, err := decoder.Change(&table, message)
		require.NoError(t, err)
		require.Equal(t, want, got)

		_, err = decoder.Change(&table, message[:rapid.IntRange(0, len(message)-1).Draw(t, "cut")])
		require.ErrorIs(t, err, ErrMalformed)
		_, err = decoder.Change(&table, append(message, 0))
		require.ErrorIs(t, err, ErrMalformed)
	})
}

var (
	beginMessage    = wire('B', uint64(1<<40+5), uint64(789_000_000_123_456), uint32(1<<31+1))
	commitMessage   = wire('C', byte(0), uint64(100), uint64(148), uint64(9))
	truncateMessage = wire('T', uint32(2), byte(1), uint32(7), uint32(8))
	relationMessage = wire('R', uint32(7), "sales", "é", 'd', uint16(2),
		byte(1), "id", uint32(oidInt4), uint32(1<<32-1), byte(0), "price", uint32(oidNumeric), uint32(modifier(12, 2)))
)

func oracle[M pglogrepl.Message](t *testing.T, message []byte) M {
	parsed, err := pglogrepl.Parse(message)
	require.NoError(t, err)
	return parsed.(M)
}

func TestOtherMessagesAgreeWithPglogrepl(t *testing.T) {
	b := oracle[*pglogrepl.BeginMessage](t, beginMessage)
	begin, err := ParseBegin(beginMessage)
	require.NoError(t, err)
	require.Equal(t, Begin{uint64(b.FinalLSN), b.CommitTime, b.Xid}, begin)

	end, err := ParseCommit(commitMessage)
	require.NoError(t, err)
	require.EqualValues(t, oracle[*pglogrepl.CommitMessage](t, commitMessage).TransactionEndLSN, end)

	truncated, err := ParseTruncate(truncateMessage)
	require.NoError(t, err)
	require.Equal(t, oracle[*pglogrepl.TruncateMessage](t, truncateMessage).RelationIDs, truncated)

	r := oracle[*pglogrepl.RelationMessage](t, relationMessage)
	want := Relation{ID: r.RelationID, Schema: r.Namespace, Name: r.RelationName}
	for _, c := range r.Columns {
		want.Columns = append(want.Columns, Column{c.Name, c.DataType, c.TypeModifier, c.Flags == 1})
	}
	relation, err := ParseRelation(relationMessage)
	require.NoError(t, err)
	require.Equal(t, want, relation)
	for cut := range relationMessage {
		_, err := ParseRelation(relationMessage[:cut])
		require.ErrorIs(t, err, ErrMalformed)
	}
}

func TestDecimalsAgreeWithBigInt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		digits := rapid.StringMatching(`[0-9]{1,38}`).Draw(t, "digits")
		scale := rapid.IntRange(0, len(digits)).Draw(t, "scale")
		whole, fraction := "0"+digits[:len(digits)-scale], digits[len(digits)-scale:]
		sign := rapid.SampledFrom([]string{"", "-"}).Draw(t, "sign")

		n, _ := new(big.Int).SetString(sign+digits, 10)
		want := n.Mod(n, new(big.Int).Lsh(big.NewInt(1), 128)).FillBytes(make([]byte, 16))
		slices.Reverse(want)

		aligned := strings.Repeat("0", -len(whole)&3) + whole + fraction + strings.Repeat("0", -scale&3)
		value := wire(uint16(len(aligned)/4), uint16((len(whole)-1)/4), uint16(len(sign)*numericNegative), uint16(scale))
		for group := range slices.Chunk([]byte(aligned), 4) {
			s := scanner{reader{rest: group}}
			n, _ := s.number()
			value = wire(value, uint16(n))
		}
		codec := NewCodec(Type{OID: oidNumeric, Modifier: modifier(38, int32(scale))})
		require.Equal(t, change.Row{}.AppendValue(want), codec.AppendBinary(nil, value))
		require.Equal(t, change.Row{}.AppendValue(want), codec.AppendText(nil, []byte(sign+whole+"."+fraction)))
	})
}

func TestMoneyInAnyLocale(t *testing.T) {
	for text, want := range map[string]string{"-$1,000.11": "-1000.11", "($0.11)": "-0.11", "1.000,11 €": "1000.11", "1 000,11-": "-1000.11"} {
		codec := NewCodec(Type{OID: OIDMoney, Modifier: 2})
		require.Equal(t, want, string(change.AppendText(nil, codec.Type, codec.AppendText(nil, []byte(text)).Cell(0).Bytes)))
	}
}

// sample is a value in both its forms.
type sample struct {
	Type
	binary []byte
	text   string
}

var (
	amount = wire(uint16(3), uint16(1), uint16(0), uint16(2), []uint16{1, 2345, 6700})
	note   = strings.Repeat("0123456789", 10)

	order = []sample{
		{Type{OID: oidInt8}, wire(uint64(1234567)), "1234567"},
		{Type{OID: oidInt4}, wire(uint32(765432)), "765432"},
		{Type{OID: oidInt4}, wire(uint32(43210)), "43210"},
		{Type{OID: oidInt4}, wire(uint32(3)), "3"},
		{Type{OID: oidNumeric, Modifier: modifier(12, 2)}, amount, "12345.67"},
		{Type{OID: oidTimestampTZ}, wire(uint64(500_000)), "2000-01-01 00:00:00.5+00"},
		{Type{OID: oidTimestampTZ}, wire(uint64(0)), "2000-01-01 05:30:00+05:30"},
		{Type{OID: oidBool}, []byte{1}, "t"},
		{Type{OID: OIDText}, []byte("shipped"), "shipped"},
		{Type{OID: OIDText}, []byte(note), note},
		{Type{OID: oidUUID}, make([]byte, 16), "00000000-0000-0000-0000-000000000000"},
		{Type{OID: oidJSONB}, []byte("\x01" + `{"gift": false, "coupon": 1234}`), `{"gift": false, "coupon": 1234}`},
	}
	rarer = []sample{
		{Type{OID: oidNumeric}, amount, "12345.67"},
		{Type{OID: oidFloat8}, wire(0.30000000000000004), "0.30000000000000004"},
		{Type{OID: oidBytea}, []byte{0, 255}, `\x00ff`},
		{Type{OID: oidDate}, wire(uint32(1)), "2000-01-02"},
		{Type{OID: oidInterval}, wire(uint64(1), uint32(2), uint32(14)), "1 year 2 mons 2 days 00:00:00.000001"},
		{Type{OID: oidInet}, []byte{2, 8, 0, 4, 10, 0, 0, 1}, "10.0.0.1/8"},
		{
			Type{OID: OIDText, Array: true, Delimiter: ','},
			wire([]uint32{1, 1, OIDText, 3, 1}, counted([]byte(`a "b"`)), uint32(1<<32-1), counted([]byte(note+note))),
			`{"a \"b\"",NULL,` + note + note + `}`,
		},
	}
)

// encode returns a row as a binary insert, a text insert and a COPY row.
func encode(samples []sample) (table Table, inBinary, inText, copied []byte) {
	copied = wire(uint16(len(samples)))
	inBinary, inText = wire('I', uint32(7), 'N', copied), wire('I', uint32(7), 'N', copied)
	for _, s := range samples {
		table.Codecs = append(table.Codecs, NewCodec(s.Type))
		inBinary, inText = wire(inBinary, 'b', counted(s.binary)), wire(inText, 't', counted([]byte(s.text)))
		copied = wire(copied, counted(s.binary))
	}
	return table, inBinary, inText, copied
}

func TestEveryPathGivesOneRowWithoutAllocating(t *testing.T) {
	table, inBinary, inText, copied := encode(slices.Concat(order, rarer))
	var decoders [3]Decoder
	var rows [3]change.Row
	require.Zero(t, testing.AllocsPerRun(10, func() {
		fromBinary, _ := decoders[0].Change(&table, inBinary)
		fromText, _ := decoders[1].Change(&table, inText)
		rows[0], rows[1] = fromBinary.Row, fromText.Row
		rows[2], _, _ = decoders[2].CopyRow(table.Codecs, copied)
	}))
	require.Equal(t, rows[0], rows[1])
	require.Equal(t, rows[0], rows[2])
	for i := range table.Codecs {
		require.Equal(t, change.Value, rows[0].Cell(i).State)
	}
}

func FuzzDecode(f *testing.F) {
	table, inBinary, inText, copied := encode(slices.Concat(order, rarer))
	for _, seed := range [][]byte{inBinary, inText, wire(copyHeader, copied), beginMessage, commitMessage, relationMessage, truncateMessage} {
		f.Add(seed)
	}
	for _, s := range slices.Concat(order, rarer) {
		f.Add(s.binary)
		f.Add([]byte(s.text))
	}
	var codecs []Codec
	for _, oid := range append(slices.Collect(maps.Keys(scalars)), OIDMoney) {
		codecs = append(codecs, NewCodec(Type{OID: oid}), NewCodec(Type{OID: oid, Array: true, Delimiter: ','}))
	}
	codecs = append(codecs, table.Codecs...)

	f.Fuzz(func(t *testing.T, data []byte) {
		var decoder Decoder
		_, _ = ParseBegin(data)
		_, _ = ParseCommit(data)
		_, _ = ParseRelation(data)
		_, _ = ParseTruncate(data)
		_, _ = decoder.Change(&table, data)
		_, _, _ = decoder.CopyRow(table.Codecs, data)
		// Whatever the bytes, a codec appends one cell of its type's width, and leaves the row before it.
		for _, codec := range codecs {
			for _, decode := range []decodeFunc{codec.AppendBinary, codec.AppendText} {
				first, rest := decode(change.Row{}.AppendUnchanged(), data).Next()
				cell, rest := rest.Next()
				width := codec.Type.Width()
				if first.State != change.Unchanged || cell.State < change.Misfit || len(rest) > 0 ||
					cell.State == change.Value && width > 0 && len(cell.Bytes) != width {
					t.Fatalf("%s decoded to %v and %d more bytes", codec.Type, cell, len(rest))
				}
			}
		}
	})
}

func BenchmarkDecodeOrder(b *testing.B) {
	table, inBinary, inText, _ := encode(order)
	for name, message := range map[string][]byte{"binary": inBinary, "text": inText} {
		b.Run(name, func(b *testing.B) {
			var decoder Decoder
			b.SetBytes(int64(len(message)))
			b.ReportAllocs()
			for b.Loop() {
				if _, err := decoder.Change(&table, message); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
