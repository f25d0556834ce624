package storage

import (
	"encoding/binary"
	"strconv"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"penstock/formats/change"
)

// BenchmarkFold takes changes of about 220 bytes through the front and Pebble,
// and reads each batch of 500,000 back.
func BenchmarkFold(b *testing.B) {
	whole := change.Row(nil).AppendInt64(1).AppendValue(make([]byte, 200))
	partial := change.Row(nil).AppendInt64(2).AppendUnchanged()
	scatter := func(n int) int { return n * 0x1E3779B97F4A7C15 }
	for _, shape := range []struct {
		name   string
		change func(n int) (to, from int, row change.Row)
	}{
		{"ascending", func(n int) (int, int, change.Row) { return n, n, whole }},
		{"random", func(n int) (int, int, change.Row) { return scatter(n), scatter(n), whole }},
		{"hot", func(n int) (int, int, change.Row) { return n % 1000, n % 1000, whole }},
		{"unchanged cells and new keys", func(n int) (int, int, change.Row) {
			if n%2 == 0 {
				return scatter(n), scatter(n), whole
			}
			return scatter(n), scatter(n &^ (1<<18 | 1)), partial
		}},
	} {
		b.Run(shape.name, func(b *testing.B) {
			s := open(b, vfs.Default, b.TempDir())
			buffer, state := s.NewBuffer(64<<20), map[string][]byte{"state": nil}
			var set Set
			deliver := func() {
				require.NoError(b, buffer.Spill(state))
				buffer.Seal(set)
				require.NoError(b, s.Read(set.Space, func(change.Key, Entry) error { return nil }))
				require.NoError(b, s.Free(set.Space))
				set = Set{}
			}
			b.ReportAllocs()
			b.ResetTimer()
			for n := range b.N {
				to, from, row := shape.change(n)
				var keys [16]byte
				binary.BigEndian.PutUint64(keys[:], uint64(to))
				binary.BigEndian.PutUint64(keys[8:], uint64(from))
				if _, err := buffer.Upsert(&set, keys[:8], keys[8:], row); err != nil {
					b.Fatal(err)
				}
				if set.Rows >= 500_000 {
					deliver()
				} else if buffer.Full() {
					require.NoError(b, buffer.Spill(state))
				}
			}
			deliver()
		})
	}
}

// BenchmarkFind looks up every nth key of an index that two updates have made.
func BenchmarkFind(b *testing.B) {
	const keys = 2_000_000
	index, err := open(b, vfs.Default, b.TempDir()).Index("t")
	require.NoError(b, err)
	for _, step := range []int{1, 10} {
		update := index.NewUpdate()
		for n := 0; n < keys; n += step {
			require.NoError(b, update.Put(key(n), Location{File: 1, Row: int64(n)}))
		}
		require.NoError(b, update.Commit(nil))
	}
	for _, step := range []int{1, 9, 99, 999} {
		b.Run(strconv.Itoa(step), func(b *testing.B) {
			reader, sought := index.NewReader(), key(0)
			defer reader.Close()
			for n := 0; b.Loop(); n = (n + step) % keys {
				binary.BigEndian.PutUint64(sought, uint64(n))
				if _, found, err := reader.Find(sought); !found {
					b.Fatal(err)
				}
			}
		})
	}
}
