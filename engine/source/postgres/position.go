package postgres

import (
	"context"
	"strconv"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"

	"penstock/engine/problem"
	"penstock/formats/change"
)

const resyncAll = "penstock table resync --all"

type lsn = pglogrepl.LSN

// position is a place in the WAL, written LSN@TIMELINE as in 0/16b3748@1. After
// a failover or a restore, the same LSN on another timeline is another place.
type position struct {
	lsn      lsn
	timeline int32
}

func (p position) append(text change.Position) change.Position {
	text = append(strconv.AppendUint(text, uint64(p.lsn>>32), 16), '/')
	text = append(strconv.AppendUint(text, uint64(uint32(p.lsn)), 16), '@')
	return strconv.AppendInt(text, int64(p.timeline), 10)
}

func (p position) String() string { return string(p.append(nil)) }

func parsePosition(text change.Position) (position, error) {
	place, suffix, _ := strings.Cut(string(text), "@")
	at, err := pglogrepl.ParseLSN(place)
	timeline, timelineErr := strconv.ParseInt(suffix, 10, 32)
	if err != nil || timelineErr != nil {
		return position{}, problem.New("the stored position %q is not PostgreSQL's", text).Remedy(resyncAll)
	}
	return position{at, int32(timeline)}, nil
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
		return 0, problem.New("changes were read up to %s, which is not in the history of this server (now at %s): it was restored, or promoted while it was behind",
			at, position{system.XLogPos, system.Timeline}).Remedy(resyncAll)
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
