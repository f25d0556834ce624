package engine

import (
	"context"
	"sync/atomic"
	"time"

	"penstock/engine/problem"
)

// room is the buffer's standing against its disk limit.
type room struct {
	full  atomic.Bool // reading waits
	stuck error       // and will until a person acts
}

// keepRoom holds the buffer to its disk limit. Reading waits only while that
// can help, so a transaction larger than the limit still gets through.
func (p *pipeline) keepRoom(ctx context.Context) error {
	defer p.room.full.Store(false)
	for pause := time.Duration(0); sleep(ctx, pause); {
		used, limit := p.bufferBytes(), p.diskBytes
		if disk, err := p.files.GetDiskUsage(p.dir); err == nil {
			// A quarter is left for deliveries and compactions, which need room to free any.
			if spare := (used + int64(disk.AvailBytes)) / 4 * 3; limit == 0 || spare < limit {
				limit = spare
			}
		}
		full := limit > 0 && used > limit
		if full || p.room.full.Load() {
			p.locked(func() {
				alerted := p.room.stuck != nil
				p.room.stuck = nil
				if p.room.full.Store(full && p.makeRoom(limit)); p.room.stuck != nil && !alerted {
					p.log.Error("reading waits, so the source keeps its log", "error", problem.Line(p.room.stuck))
				}
			})
		}
		// Even the fastest source takes this long to use up what is left.
		const fastestBytesPerMillisecond = 1 << 20
		pause = time.Duration(min(max((limit-used)/fastestBytesPerMillisecond, 20), 2000)) * time.Millisecond
	}
	return nil
}

func (p *pipeline) bufferBytes() int64 {
	if p.wal == nil {
		return p.store.DiskBytes()
	}
	return p.store.DiskBytes() + p.wal.Bytes()
}

// makeRoom frees what it can, and reports whether reading should wait.
func (p *pipeline) makeRoom(limit int64) (wait bool) {
	if p.copyWaits || p.delay.length > 0 {
		return false // a copy needs the stream to go on
	}
	if p.cursor.Offset < p.journal.durable.Load().offset {
		return true
	}
	var largest, irreplaceable *table
	var largestBytes int64
	for _, t := range p.tables {
		_, bytes, _ := t.pending()
		switch {
		case bytes < limit/int64(8*len(p.tables)):
			// Flushing or discarding so little would not help.
		case t.flowing() && t.failure == nil && (t.live() || t.copy != nil || t.loaded()):
			p.demand = demand{p.cursor.Sequence, ByBytes}
			p.folder.send()
			wait = true
		case t.irreplaceable():
			irreplaceable = t
		case bytes > largestBytes:
			largest, largestBytes = t, bytes
		}
	}
	switch {
	case wait:
	case largest != nil:
		largest.folded.SoundThrough = 0
		p.markStale(largest, "the buffer reached its disk limit, and the table's held changes were discarded")
	case irreplaceable == nil:
		return false
	default:
		p.room.stuck = problem.New("the buffer is at its disk limit with changes of %s that a copy cannot bring back", irreplaceable.name).
			Remedy("stream or repair that table, or raise buffer.disk")
	}
	return true
}

func (p *pipeline) waitForRoom(ctx context.Context) error {
	if !p.room.full.Load() {
		return nil
	}
	return p.await(ctx, func() bool { return !p.room.full.Load() })
}
