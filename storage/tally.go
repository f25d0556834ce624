package storage

import "math/bits"

// maxSampledKeys bounds the memory of all tallies together, at 24 to 48 bytes a
// key. One batch is counted exactly up to this many keys, and beyond it with a
// standard error of 0.2%.
const maxSampledKeys = 1 << 19

// A tally counts the distinct keys of a set that has outgrown the front, and
// their latest sizes. It keeps the keys whose hashes begin with `level` zero
// bits, each of which stands for 2^level keys.
type tally struct {
	slots []sample // open-addressed, and at most two thirds full
	keys  int
	bytes int64
	level int
}

type sample struct {
	hash uint64
	size int64 // 0 in an empty slot
}

func newTally(expectedKeys, level int) *tally {
	slots := 1 << bits.Len(uint(expectedKeys*3/2+8))
	return &tally{slots: makeHuge[sample](slots, slots), level: level}
}

func (t *tally) set(hash uint64, size int64) {
	if bits.LeadingZeros64(hash) < t.level {
		return
	}
	mask := uint64(len(t.slots) - 1)
	i := hash & mask
	for t.slots[i].size != 0 && t.slots[i].hash != hash {
		i = (i + 1) & mask
	}
	old := t.slots[i].size
	t.slots[i], t.bytes = sample{hash, size}, t.bytes+size-old
	if old == 0 {
		if t.keys++; t.keys*3 > len(t.slots)*2 {
			t.rebuild(t.keys, t.level)
		}
	}
}

// thin halves the sample.
func (t *tally) thin() { t.rebuild(t.keys/2, t.level+1) }

func (t *tally) rebuild(expectedKeys, level int) {
	old := t.slots
	*t = *newTally(expectedKeys, level)
	for _, s := range old {
		if s.size != 0 {
			t.set(s.hash, s.size)
		}
	}
}

func (t *tally) totals() (rows, bytes int64) { return int64(t.keys) << t.level, t.bytes << t.level }
