package wal

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"
)

// afterKill returns what a killed process leaves: all that it wrote.
func afterKill(fs *vfs.MemFS) *vfs.MemFS {
	return fs.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(0, 0))})
}

// afterPowerCut returns only what was synced.
func afterPowerCut(fs *vfs.MemFS) *vfs.MemFS {
	return fs.CrashClone(vfs.CrashCloneCfg{})
}

func requireDamage(t *testing.T, fs vfs.FS, from Offset) CorruptionError {
	t.Helper()
	_, err := Open(fs, dir, from, small)
	var damage *CorruptionError
	require.ErrorAs(t, err, &damage)
	return *damage
}

// requireUsable checks that the log holds frames, and keeps what is added next.
func requireUsable(t *testing.T, fs *vfs.MemFS, frames ...string) {
	t.Helper()
	l := open(t, fs, 0)
	require.Equal(t, frames, drain(t, l.NewReader(0)))
	commit(t, l, "later")
	mustSync(t, l)
	require.Equal(t, append(frames, "later"), drain(t, open(t, afterPowerCut(fs), 0).NewReader(0)))
}

func TestCutAtEveryByte(t *testing.T) {
	fs := vfs.NewCrashableMem()
	l := open(t, fs, 0)
	commit(t, l, "first", "second")
	synced := mustSync(t, l)
	commit(t, l, "torn", "tail")
	whole := readFile(t, fs, segmentPath(0))
	for size := range len(whole) + 1 {
		cut := afterKill(fs)
		writeFile(t, cut, segmentPath(0), whole[:size])
		if Offset(size) < synced {
			require.Equal(t, segmentPath(0), requireDamage(t, cut, 0).File)
			continue
		}
		l := open(t, cut, 0)
		commit(t, l, "later")
		require.NoError(t, l.Close())
		require.Equal(t, []string{"first", "second", "later"}, drain(t, open(t, cut, 0).NewReader(0)))
	}
}

func TestFlipEveryBit(t *testing.T) {
	fs := vfs.NewCrashableMem()
	l := open(t, fs, 0)
	records := []Offset{0}
	for _, frame := range []string{"raw", strings.Repeat("ab", 50), "", noise(60), "last"} {
		records = append(records, commit(t, l, frame))
	}
	mustSync(t, l)
	require.Len(t, l.segments, 2)

	eachFlip := func(path string, check func(at int, damage CorruptionError)) {
		whole := readFile(t, fs, path)
		for bit := range 8 * len(whole) {
			damaged, flipped := afterPowerCut(fs), bytes.Clone(whole)
			flipped[bit/8] ^= 1 << (bit % 8)
			writeFile(t, damaged, path, flipped)
			check(bit/8, requireDamage(t, damaged, 0))
		}
	}
	eachFlip(markPath, func(_ int, damage CorruptionError) { require.Equal(t, markPath, damage.File) })
	for _, s := range l.segments {
		eachFlip(s.path, func(at int, damage CorruptionError) {
			next := slices.IndexFunc(records, func(start Offset) bool { return start > s.start+Offset(at) })
			require.Equal(t, s.path, damage.File)
			require.EqualValues(t, records[next-1]-s.start, damage.Offset)
		})
	}
}

func TestMissingPartsAreDamage(t *testing.T) {
	fs := vfs.NewCrashableMem()
	l := open(t, fs, 0)
	first := commit(t, l, noise(60))
	second := commit(t, l, noise(60))
	end := commit(t, l, noise(60))
	mustSync(t, l)
	for _, path := range []string{markPath, segmentPath(0), segmentPath(first), segmentPath(second)} {
		damaged := afterPowerCut(fs)
		require.NoError(t, damaged.Remove(path))
		requireDamage(t, damaged, 0)
	}
	requireDamage(t, vfs.NewMem(), first)
	requireDamage(t, afterPowerCut(fs), end+1)
	requireDamage(t, afterPowerCut(fs), first+1)

	misplaced := afterPowerCut(fs)
	writeFile(t, misplaced, segmentPath(first), readFile(t, fs, segmentPath(0)))
	requireDamage(t, misplaced, 0)
	require.Len(t, drain(t, open(t, misplaced, second).NewReader(second)), 1, "damage before the replay is harmless")

	require.NoError(t, Reset(misplaced, dir, 5))
	reset := open(t, afterPowerCut(misplaced), 5)
	require.EqualValues(t, 5, reset.End())
	require.Zero(t, reset.Bytes())
}

func TestSyncedUnfinishedTransactionIsCut(t *testing.T) {
	fs := vfs.NewCrashableMem()
	l := open(t, fs, 0)
	commit(t, l, "done")
	for range 3 {
		_, err := l.Append([]byte(noise(60)), false)
		require.NoError(t, err)
	}
	mustSync(t, l)
	requireUsable(t, afterPowerCut(fs), "done")
}

func TestFailedFsyncIsNeverRetried(t *testing.T) {
	fs := vfs.NewCrashableMem()
	var failNext bool
	var fsyncs int
	l := open(t, errorfs.Wrap(fs, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind != errorfs.OpFileSyncData {
			return nil
		}
		if fsyncs++; failNext {
			failNext = false
			return syscall.EIO
		}
		return nil
	})), 0)
	commit(t, l, "safe")
	safe := mustSync(t, l)
	commit(t, l, "only in the page cache")

	failNext, fsyncs = true, 0
	for range 2 {
		synced, err := l.Sync()
		require.ErrorIs(t, err, syscall.EIO)
		require.Equal(t, safe, synced)
	}
	_, err := l.Append([]byte("more"), true)
	require.ErrorIs(t, err, syscall.EIO)
	require.ErrorIs(t, l.Rewind(), syscall.EIO)
	require.Equal(t, []string{"safe"}, drain(t, l.NewReader(0)))
	require.ErrorIs(t, l.Close(), syscall.EIO)
	require.Equal(t, 1, fsyncs)
	requireUsable(t, fs, "safe")
}

// fullDisk writes only half of what it is given, once it is full.
type fullDisk struct {
	vfs.FS
	full bool
}

type fullDiskFile struct {
	vfs.File
	disk *fullDisk
}

func (d *fullDisk) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if d.full {
		return nil, syscall.ENOSPC
	}
	file, err := d.FS.Create(name, category)
	return fullDiskFile{file, d}, err
}

func (f fullDiskFile) Write(p []byte) (int, error) {
	if !f.disk.full {
		return f.File.Write(p)
	}
	n, err := f.File.Write(p[:len(p)/2])
	return n, errors.Join(err, syscall.ENOSPC)
}

func TestFullDiskLeavesNoFragmentAndCanBeDrained(t *testing.T) {
	fs := vfs.NewCrashableMem()
	disk := &fullDisk{FS: fs}
	l := open(t, disk, 0)
	commit(t, l, "safe")
	safe := mustSync(t, l)
	for _, disk.full = range []bool{true, false} {
		_, err := l.Append([]byte("does not fit"), true)
		require.ErrorIs(t, err, syscall.ENOSPC)
	}
	require.ErrorIs(t, l.Close(), syscall.ENOSPC)
	requireUsable(t, afterKill(fs), "safe")

	disk.full = true
	l = open(t, disk, 0)
	require.Equal(t, []string{"safe"}, drain(t, l.NewReader(0)))
	require.NoError(t, l.Trim(safe))
	require.Zero(t, l.Bytes())
}

// model is what the log must hold, as its caller knows it.
type model struct {
	frames       []modelFrame
	from, synced Offset
}

type modelFrame struct {
	text     string
	end      Offset
	boundary bool
}

func (m *model) cut(end Offset) {
	m.frames = slices.DeleteFunc(m.frames, func(f modelFrame) bool { return f.end > end })
}

// check compares a log that was just opened with the model.
func (m *model) check(t *testing.T, l *Log) {
	t.Helper()
	require.GreaterOrEqual(t, l.End(), m.synced)
	m.synced = l.End()
	m.cut(l.End())
	want, last := []string{}, modelFrame{boundary: true}
	for _, last = range m.frames {
		if last.end > m.from {
			want = append(want, last.text)
		}
	}
	require.True(t, last.boundary)
	require.Equal(t, last.end, l.End())
	require.Equal(t, want, drain(t, l.NewReader(m.from)))
}

// step does one random thing. Frames have few sizes, so that records which were
// cut line up with those that replace them.
func (m *model) step(l *Log, random *rand.Rand) error {
	switch random.IntN(10) {
	case 0:
		m.cut(l.End())
		return l.Rewind()
	case 1:
		m.from = m.synced
		return l.Trim(m.from)
	case 2, 3:
		var err error
		m.synced, err = l.Sync()
		return err
	}
	frame := modelFrame{text: fmt.Sprintf("%016x", random.Uint64()), boundary: random.IntN(3) == 0}
	if random.IntN(10) == 0 {
		frame.text += noise(5000)
	}
	var err error
	if frame.end, err = l.Append([]byte(frame.text), frame.boundary); err == nil {
		m.frames = append(m.frames, frame)
	}
	return err
}

// TestCrashAtAnyOperation fails a random file operation, in Open too, and then
// restarts after a kill or a power cut that keeps some of what was unsynced.
func TestCrashAtAnyOperation(t *testing.T) {
	for seed := range uint64(300) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			fs := vfs.NewCrashableMem()
			var m model
			for range 20 {
				remaining := random.IntN(150)
				failing := errorfs.Wrap(fs, errorfs.InjectorFunc(func(op errorfs.Op) error {
					if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
						if remaining--; remaining < 0 {
							return errorfs.ErrInjected
						}
					}
					return nil
				}))
				l, err := Open(failing, dir, m.from, small)
				if err == nil {
					m.check(t, l)
				}
				for err == nil {
					err = m.step(l, random)
				}
				require.ErrorIs(t, err, errorfs.ErrInjected)
				if percent := 25 * random.IntN(5); percent < 100 {
					fs = fs.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: percent, RNG: rand.New(rand.NewPCG(random.Uint64(), 0))})
				}
			}
			m.check(t, open(t, fs, m.from))
		})
	}
}
