package storage

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
	"strconv"
	"sync"
	"unsafe"

	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// A run gathers writes in memory, to be sorted and written as one sstable. It
// holds no pointers, so the garbage collector never walks it.
type run struct {
	arena []byte // each item's key, then its value
	items []item
}

type item struct {
	space    Space
	lead     uint64 // the key's first 8 bytes: most comparisons need no more
	offset   uint32 // into the arena, and so also the order of arrival
	keyLen   uint32
	valueLen int32 // tombstone for a deletion
	room     int32 // the longest value that fits in place
}

const (
	tombstone = -1
	itemBytes = int(unsafe.Sizeof(item{}))
)

func (r *run) bytes() int { return len(r.arena) + len(r.items)*itemBytes }

func (r *run) key(it *item) []byte { return r.arena[it.offset : it.offset+it.keyLen] }

func (r *run) value(it *item) []byte { return r.arena[it.offset+it.keyLen:][:it.valueLen] }

// place copies a key and its value into the arena.
func (r *run) place(space Space, key, value []byte) item {
	var lead [8]byte
	copy(lead[:], key)
	offset := len(r.arena)
	r.arena = append(append(r.arena, key...), value...)
	return item{
		space: space, lead: binary.BigEndian.Uint64(lead[:]), offset: uint32(offset),
		keyLen: uint32(len(key)), valueLen: int32(len(value)), room: int32(len(value)),
	}
}

func (r *run) reset() { r.arena, r.items = r.arena[:0], r.items[:0] }

// sort orders the items by space and key, and equal ones by arrival.
func (r *run) sort() {
	slices.SortFunc(r.items, func(a, b item) int {
		switch {
		case a.space != b.space:
			return cmp.Compare(a.space, b.space)
		case a.lead != b.lead:
			return cmp.Compare(a.lead, b.lead)
		}
		return cmp.Or(bytes.Compare(r.key(&a), r.key(&b)), cmp.Compare(a.offset, b.offset))
	})
}

// writeTo writes the last item of each key of a sorted run.
func (r *run) writeTo(w *sstable.Writer) error {
	var full []byte
	for i := range r.items {
		it := &r.items[i]
		if i+1 < len(r.items) {
			if next := &r.items[i+1]; next.lead == it.lead && next.space == it.space && bytes.Equal(r.key(next), r.key(it)) {
				continue
			}
		}
		full = append(it.space.appendPrefix(full[:0]), r.key(it)...)
		var err error
		if it.valueLen == tombstone {
			err = w.Delete(full)
		} else {
			err = w.Set(full, r.value(it))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// How an sstable is laid out depends on how it will be read.
var (
	// The buffer is scanned, and probed for keys that it mostly lacks.
	forScans = sstable.WriterOptions{BlockSize: 32 << 10, IndexBlockSize: 32 << 10, FilterPolicy: keyFilter}
	// An index is sought in key order, often sparsely.
	forSeeks = sstable.WriterOptions{BlockSize: 4 << 10, IndexBlockSize: 32 << 10}
)

// writeTable writes and syncs an sstable that is ready to be ingested.
func (s *Store) writeTable(layout sstable.WriterOptions, write func(*sstable.Writer) error) (string, error) {
	path := s.fs.PathJoin(s.scratch, strconv.FormatUint(s.lastID.Add(1), 16)+".sst")
	file, err := s.fs.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return "", err
	}
	layout.TableFormat = sstable.TableFormatPebblev6
	layout.Compression = sstable.NoCompression
	layout.DisableValueBlocks = true
	w := sstable.NewWriter(newTableFile(file), layout)
	if err := errors.Join(write(w), w.Close()); err != nil {
		s.removeScratch(path)
		return "", err
	}
	return path, nil
}

// A tableFile is written in large pieces, which cost the kernel far less than
// the single blocks that Pebble's own would write.
type tableFile struct {
	file   vfs.File
	buffer *bufio.Writer
}

var tableBuffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 512<<10) }}

func newTableFile(file vfs.File) tableFile {
	buffer := tableBuffers.Get().(*bufio.Writer)
	buffer.Reset(file)
	return tableFile{file, buffer}
}

func (f tableFile) Write(p []byte) error {
	_, err := f.buffer.Write(p)
	return err
}

func (f tableFile) Finish() error {
	defer tableBuffers.Put(f.buffer)
	return errors.Join(f.buffer.Flush(), f.file.Sync(), f.file.Close())
}

func (f tableFile) Abort() { _ = f.file.Close() }

// removeScratch tidies up. What it misses goes when the store is next opened.
func (s *Store) removeScratch(paths ...string) {
	for _, path := range paths {
		_ = s.fs.Remove(path)
	}
}
