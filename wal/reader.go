package wal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"sort"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/klauspost/compress/s2"
)

// Reader reads synced frames in order, from one goroutine.
type Reader struct {
	log *Log
	at  Offset

	// file is open only while synced records remain in it, so a reader that has
	// caught up does not keep a trimmed segment on disk.
	file         vfs.File
	path         string
	start, limit Offset

	header        [headerBytes]byte
	record, frame buffer
}

// NewReader returns a reader of the frames after an offset.
func (l *Log) NewReader(from Offset) *Reader {
	return &Reader{log: l, at: from}
}

// Next returns a frame, which is valid until the next call, and the offset after
// it. It returns io.EOF when it has caught up with Sync, and may be called again.
func (r *Reader) Next() (frame []byte, end Offset, err error) {
	at := r.at
	payload, flags, err := r.read()
	if err != nil || flags&flagCompressed == 0 {
		return payload, r.at, err
	}
	if length, err := s2.DecodedLen(payload); err == nil && length <= MaxFrameBytes {
		if frame, err := s2.Decode(r.frame.take(length), payload); err == nil {
			return frame, r.at, nil
		}
	}
	r.at = at
	return nil, r.at, r.damaged("the frame cannot be decompressed")
}

// read checks one record and moves past it.
func (r *Reader) read() (payload []byte, flags byte, err error) {
	if r.file == nil {
		if err := r.openSegment(); err != nil {
			return nil, 0, err
		}
	}
	if err := r.fill(r.header[:]); err != nil {
		return nil, 0, err
	}
	length := Offset(binary.LittleEndian.Uint32(r.header[4:]))
	if length > MaxFrameBytes || r.at+headerBytes+length > r.limit {
		return nil, 0, r.damaged("the record's length is impossible")
	}
	record := r.record.take(headerBytes + int(length))
	if err := r.fill(record); err != nil {
		return nil, 0, err
	}
	if binary.LittleEndian.Uint32(record) != recordChecksum(r.at, record) {
		return nil, 0, r.damaged("the checksum does not match")
	}
	if r.at += Offset(len(record)); r.at == r.limit {
		_ = r.Close() // Closing a file that was only read loses nothing.
	}
	return record[headerBytes:], record[8], nil
}

func (r *Reader) openSegment() error {
	if err := r.locate(); err != nil {
		return err
	}
	file, err := r.log.fs.Open(r.path)
	if errors.Is(err, os.ErrNotExist) {
		return r.damaged("the file is missing")
	}
	if err == nil {
		r.file = file
	}
	return err
}

// locate finds the segment that holds the next record.
func (r *Reader) locate() error {
	l := r.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.at >= l.synced {
		return io.EOF
	}
	i := sort.Search(len(l.segments), func(i int) bool { return l.segments[i].start > r.at }) - 1
	if i < 0 {
		return &CorruptionError{l.dir, 0, fmt.Sprintf("no segment holds offset %d", r.at)}
	}
	r.path, r.start, r.limit = l.segments[i].path, l.segments[i].start, min(l.segmentEnd(i), l.synced)
	return nil
}

// fill reads from the start of the next record.
func (r *Reader) fill(into []byte) error {
	n, err := r.file.ReadAt(into, int64(r.at-r.start))
	switch {
	case n == len(into):
		return nil
	case errors.Is(err, io.EOF):
		return r.damaged("the file ends too soon, or the next segment is missing")
	}
	return err
}

func (r *Reader) damaged(reason string) error {
	return &CorruptionError{r.path, int64(r.at - r.start), reason}
}

// Close releases the reader's file.
func (r *Reader) Close() error {
	return closeFile(&r.file)
}
