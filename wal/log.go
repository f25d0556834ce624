package wal

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Log is an open log. One goroutine at a time may Append or Rewind; all else is
// safe beside it.
//
// After a failed write or fsync nobody knows what the disk holds, so Append,
// Rewind and Sync return that error for good. Readers and Trim go on working,
// and the next Open returns to what was synced.
type Log struct {
	fs           vfs.FS
	dir          string
	segmentBytes int64
	scratch      buffer // Append's own

	// syncMu is held across fsyncs, and to close a file that Sync uses. It is
	// taken before mu, and never by Append.
	syncMu sync.Mutex
	mark   vfs.File

	mu sync.Mutex
	// Invariant: synced <= end <= written, and the first two are boundaries.
	synced, end, written Offset
	segments             []*segment // by start
	dirChanged           bool       // since the last Sync
	err                  error
}

type segment struct {
	start Offset
	path  string
	bytes int64
	dirty bool // written since the last Sync

	// A vfs.File cannot be written and synced at once, so there are two. Both are
	// opened before the first write: a later one might not be told of its failure.
	writer vfs.File // nil once the segment takes no more frames
	syncer vfs.File // nil once all of that is synced too
}

func (s *segment) close() error {
	return errors.Join(closeFile(&s.writer), closeFile(&s.syncer))
}

func closeFile(file *vfs.File) error {
	open := *file
	if open == nil {
		return nil
	}
	*file = nil
	return open.Close()
}

// Append adds a copy of frame, and returns the offset after it. The log may end
// only after a frame that is a boundary. A crash loses the frame unless Sync has
// returned an offset that covers it.
func (l *Log) Append(frame []byte, boundary bool) (end Offset, err error) {
	if len(frame) > MaxFrameBytes {
		return 0, fmt.Errorf("a frame of %d bytes is over the log's limit of %d", len(frame), MaxFrameBytes)
	}
	// Only this goroutine changes written, so compression needs no lock.
	record := encodeRecord(&l.scratch, l.written, frame, boundary)

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil {
		l.err = l.write(record)
	}
	if l.err != nil {
		return 0, l.err
	}
	l.written += Offset(len(record))
	if boundary {
		l.end = l.written
	}
	return l.written, nil
}

func (l *Log) write(record []byte) error {
	if len(l.segments) == 0 || l.last().writer == nil {
		if err := l.startSegment(); err != nil {
			return err
		}
	}
	s := l.last()
	n, err := s.writer.Write(record)
	s.bytes += int64(n)
	s.dirty = true
	if err == nil && s.bytes >= l.segmentBytes {
		return closeFile(&s.writer)
	}
	return err
}

func (l *Log) last() *segment {
	return l.segments[len(l.segments)-1]
}

func (l *Log) startSegment() error {
	path := l.fs.PathJoin(l.dir, segmentName(l.written))
	writer, err := l.fs.Create(path, writeCategory)
	if err != nil {
		return err
	}
	syncer, err := l.fs.OpenReadWrite(path, writeCategory)
	if err != nil {
		return errors.Join(err, writer.Close())
	}
	l.segments = append(l.segments, &segment{start: l.written, path: path, writer: writer, syncer: syncer})
	l.dirChanged = true
	return nil
}

// Rewind drops the frames after the last boundary. Their offsets are used again.
func (l *Log) Rewind() error {
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil && l.written > l.end {
		l.err = l.cut()
	}
	return l.err
}

// cut makes the next frame start a new segment at end. It needs no fsync: what
// it drops lies above the mark, and Sync syncs the folder before moving that.
func (l *Log) cut() error {
	l.written, l.dirChanged = l.end, true
	for len(l.segments) > 0 {
		s := l.last()
		if s.start < l.end {
			return closeFile(&s.writer)
		}
		l.segments = l.segments[:len(l.segments)-1]
		if err := l.remove(s); err != nil {
			return err
		}
	}
	return nil
}

func (l *Log) remove(s *segment) error {
	return errors.Join(s.close(), l.fs.Remove(s.path))
}

// Sync makes durable all that was appended before the call, and returns the last
// durable boundary, even with an error. Append goes on meanwhile.
func (l *Log) Sync() (synced Offset, err error) {
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return l.synced, l.err
	}
	var files []vfs.File
	for _, s := range l.segments {
		if s.dirty {
			files, s.dirty = append(files, s.syncer), false
		}
	}
	end, dirChanged := l.end, l.dirChanged
	l.dirChanged = false

	l.mu.Unlock()
	err = l.persist(files, dirChanged, end)
	l.mu.Lock()

	if err == nil {
		l.synced = end
		for _, s := range l.segments {
			if s.writer == nil && !s.dirty {
				err = errors.Join(err, s.close())
			}
		}
	}
	if l.err == nil {
		l.err = err
	}
	return l.synced, err
}

// persist runs under syncMu alone, which is enough to read synced.
func (l *Log) persist(files []vfs.File, dirChanged bool, end Offset) error {
	for _, file := range files {
		if err := file.SyncData(); err != nil {
			return fmt.Errorf("sync a segment in %s: %w", l.dir, err)
		}
	}
	if dirChanged {
		if err := syncDir(l.fs, l.dir); err != nil {
			return fmt.Errorf("sync %s: %w", l.dir, err)
		}
	}
	if end > l.synced {
		if err := writeMark(l.mark, end); err != nil {
			return fmt.Errorf("sync the mark in %s: %w", l.dir, err)
		}
	}
	return nil
}

// End returns the offset after the last boundary, synced or not.
func (l *Log) End() Offset {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.end
}

// Bytes returns the size of the segments on disk.
func (l *Log) Bytes() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	var total int64
	for _, s := range l.segments {
		total += s.bytes
	}
	return total
}

// Trim deletes the segments that hold only synced frames before an offset. That
// includes the one being written, so a drained log takes no space.
func (l *Log) Trim(before Offset) error {
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	l.mu.Lock()
	count := 0
	for count < len(l.segments) && l.segmentEnd(count) <= min(before, l.synced) {
		count++
	}
	spent := slices.Clone(l.segments[:count])
	l.segments = slices.Delete(l.segments, 0, count)
	l.mu.Unlock()

	// Deleting is slow, so Append does not wait for it. Nor is it synced: a
	// segment that comes back after a crash is only trimmed again.
	var err error
	for _, s := range spent {
		err = errors.Join(err, l.remove(s))
	}
	return err
}

func (l *Log) segmentEnd(i int) Offset {
	if i+1 < len(l.segments) {
		return l.segments[i+1].start
	}
	return l.written
}

// Close syncs the log and closes its files. It returns the error that stopped
// the log, if one did.
func (l *Log) Close() error {
	_, err := l.Sync()
	return errors.Join(err, l.closeFiles())
}

func (l *Log) closeFiles() error {
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.err = os.ErrClosed
	err := closeFile(&l.mark)
	for _, s := range l.segments {
		err = errors.Join(err, s.close())
	}
	return err
}
