package postgres

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"

	"penstock/engine"
	"penstock/engine/problem"
	"penstock/formats/change"
)

const resyncAll = "penstock table resync --all"

type lsn = pglogrepl.LSN

// position is a place in the WAL, written LSN@TIMELINE as in 0/16b3748@1. After
// a failover or a restore, the same LSN on another timeline is another place.
//
// A restored disk image keeps its timeline, and may write its way past a
// position again. So one that a stream gave also names its witness, as in
// 0/16b3748@1-30.6488a1c3f0a5b: how far back that lies, and its time.
type position struct {
	lsn      lsn
	timeline int32
	witness  witness
}

// A witness is the last transaction that the server sent before a position. If
// there was none since a snapshot, it is that snapshot's LSN with no time.
type witness struct {
	commit lsn
	micros int64
}

func (p position) append(text change.Position) change.Position {
	text = append(strconv.AppendUint(text, uint64(p.lsn>>32), 16), '/')
	text = append(strconv.AppendUint(text, uint64(uint32(p.lsn)), 16), '@')
	text = strconv.AppendInt(text, int64(p.timeline), 10)
	if p.witness.commit != 0 && p.witness.commit < p.lsn {
		text = strconv.AppendUint(append(text, '-'), uint64(p.lsn-p.witness.commit), 16)
		text = strconv.AppendInt(append(text, '.'), p.witness.micros, 16)
	}
	return text
}

func (p position) String() string {
	return string(position{lsn: p.lsn, timeline: p.timeline}.append(nil))
}

func parsePosition(text change.Position) (p position, err error) {
	place, rest, _ := strings.Cut(string(text), "@")
	timeline, rest, _ := strings.Cut(rest, "-")
	back, micros, _ := strings.Cut(cmp.Or(rest, "0.0"), ".")
	number := func(digits string, base int) int64 {
		n, parseErr := strconv.ParseInt(digits, base, 64)
		err = errors.Join(err, parseErr)
		return n
	}
	high, low, _ := strings.Cut(place, "/")
	p.lsn = lsn(number(high, 16)<<32 | number(low, 16))
	p.timeline, p.witness = int32(number(timeline, 10)), witness{p.lsn - lsn(number(back, 16)), number(micros, 16)}
	if err != nil {
		return position{}, problem.New("%w: the stored position %q is not PostgreSQL's", engine.ErrOtherHistory, text).Remedy(resyncAll)
	}
	return p, nil
}

func otherHistory(at position) error {
	return problem.New("%w: changes were read up to %s, which is not in the history of this server, so it was restored, or promoted while it was behind",
		engine.ErrOtherHistory, at).Remedy(resyncAll)
}

// checkHistory returns the server's timeline, if all up to the position happened
// on this server too.
func checkHistory(ctx context.Context, conn *pgconn.PgConn, at position) (timeline int32, err error) {
	system, err := pglogrepl.IdentifySystem(ctx, conn)
	if err != nil {
		return 0, err
	}
	var shared lsn // where the server's history leaves the position's timeline
	switch {
	case system.Timeline == at.timeline:
		shared = system.XLogPos
	case system.Timeline > at.timeline:
		history, err := pglogrepl.TimelineHistory(ctx, conn, system.Timeline)
		if err != nil {
			return 0, err
		}
		shared = fork(string(history.Content), at.timeline)
	}
	if at.lsn > shared {
		return 0, otherHistory(at)
	}
	return system.Timeline, nil
}

// fork reads a history file, whose lines give a timeline and where it ended. It
// returns 0 for a timeline that is no ancestor.
func fork(history string, timeline int32) lsn {
	for line := range strings.Lines(history) {
		if fields := strings.Fields(line); len(fields) >= 2 && fields[0] == strconv.Itoa(int(timeline)) {
			end, _ := pglogrepl.ParseLSN(fields[1])
			return end
		}
	}
	return 0
}
