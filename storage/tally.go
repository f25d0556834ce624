package storage

import "math/bits"

// maxSampledKeys bounds the memory of all tallies together, at about 20 MiB.
// One batch is counted exactly up to this many keys, and beyond it with a
// standard error of 0.2%.
const maxSampledKeys = 1 << 19

// A tally counts the distinct keys of a set that has outgrown the front, and
// their latest sizes. It keeps the keys whose hashes begin with `level` zero
// bits, each of which stands for 2^level keys.
type tally struct {
	sizes map[uint64]uint32
	bytes int64 // the sum of sizes
	level int
}

// set returns how many keys the sample gained.
func (t *tally) set(hash uint64, size int) int {
	if bits.LeadingZeros64(hash) < t.level {
		return 0
	}
	before := len(t.sizes)
	t.bytes += int64(size) - int64(t.sizes[hash])
	t.sizes[hash] = uint32(size)
	return len(t.sizes) - before
}

// thin halves the sample, and returns how many keys it lost.
func (t *tally) thin() int {
	old := t.sizes
	*t = tally{sizes: make(map[uint64]uint32, len(old)/2), level: t.level + 1}
	for hash, size := range old {
		t.set(hash, int(size))
	}
	return len(old) - len(t.sizes)
}

func (t *tally) totals() (rows, bytes int64) {
	return int64(len(t.sizes)) << t.level, t.bytes << t.level
}
