package postgres

import "sync/atomic"

// A replay proves that the server has the history that a position was read from.
//
// A slot behind the position is usual after a crash of either side, but it is
// also all that a restored disk image shows. So a stream starts at the
// position's witness. Up to the position, the server must send that transaction
// and no other. Nothing is acknowledged meanwhile, which would destroy the
// evidence.
type replay struct {
	replaying  atomic.Bool
	replayFrom lsn
	awaited    bool // the witness is yet to come
}

func (st *stream) beginReplay(confirmed lsn) {
	w := st.at.witness
	st.replaying.Store(true)
	st.replayFrom, st.awaited = max(confirmed, w.commit), w.micros != 0 && confirmed <= w.commit
}

// replayed takes a transaction that lies before the position.
func (st *stream) replayed(sent witness, end lsn) error {
	if !st.awaited || sent != st.at.witness {
		return otherHistory(st.at)
	}
	st.awaited, st.open = false, false
	return st.endReplay(end)
}

// endReplay tells the receiver that the stream works, once the server has
// decoded as far as the position.
func (st *stream) endReplay(decoded lsn) error {
	if !st.replaying.Load() || decoded < st.at.lsn {
		return nil
	}
	if st.awaited {
		return otherHistory(st.at)
	}
	st.replaying.Store(false)
	return st.reach(st.at.lsn)
}
