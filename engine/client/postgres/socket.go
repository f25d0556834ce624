package postgres

import (
	"net"
	"sync"
	"time"
)

// PostgreSQL sends each change by itself, and waking a reader for each costs
// both sides more than decoding does. So after a short read the reader pauses,
// and then takes all that has gathered. With nothing to read it sleeps in the
// read.
const (
	shortReadBytes = 256 << 10
	briefPause     = time.Millisecond
	longPause      = 40 * time.Millisecond

	// A narrow window is soon full, and from then on the sender's kernel joins
	// messages into whole packets, whatever its congestion control. Half of this
	// stalls a loopback link, and any distance needs more.
	narrowWindowBytes   = 128 << 10
	loopbackPacketBytes = 60 << 10
)

// socket lies under TLS, and reads in gulps while a Wire uses it.
type socket struct {
	net.Conn
	gulping bool
	narrow  bool
	short   bool   // the last read was
	tuner   *tuner // nil to pause briefly always
	// TLS asks for a record at a time, so its gulps wait in a buffer.
	buffer, unread []byte

	mu       sync.Mutex
	patience time.Duration // for each read; 0 while a fixed deadline holds
}

func (s *socket) Read(p []byte) (int, error) {
	if len(s.unread) == 0 {
		switch {
		case !s.gulping:
			return s.Conn.Read(p)
		case s.buffer == nil:
			return s.gulp(p)
		}
		n, err := s.gulp(s.buffer)
		if s.unread = s.buffer[:n]; n == 0 {
			return 0, err
		}
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

func (s *socket) gulp(p []byte) (int, error) {
	if s.short {
		s.pause()
	}
	s.mu.Lock()
	if s.patience > 0 {
		_ = s.SetReadDeadline(time.Now().Add(s.patience)) // fails only where Read does
	}
	s.mu.Unlock()
	n, err := s.Conn.Read(p)
	s.short = n < min(shortReadBytes, len(p))
	if s.tuner != nil {
		s.tuner.observe(n, time.Now())
		s.short = s.short || s.tuner.long && n < len(p)/2
	}
	if s.narrow { // no read is long, but one of less than a packet has caught up
		s.short = n < min(loopbackPacketBytes, len(p))
	}
	return n, err
}

func (s *socket) pause() {
	if s.tuner != nil && s.tuner.long {
		time.Sleep(longPause)
		return
	}
	// Go's poller would wake for each packet, even with nobody waiting for it.
	// A long pause has few packets, and this would make more.
	wakeAt(s.Conn, 4*shortReadBytes)
	time.Sleep(briefPause)
	wakeAt(s.Conn, 1)
}

const (
	tuningRound    = 200 * time.Millisecond
	roundsPerTrial = 32
	// Rounds are noisy, and the long pause is kinder to the server. So it is
	// given up only where it stalls.
	longBias = 2
)

// tuner chooses between the two pauses by trying both. During a long one the
// sender's kernel joins messages into large packets, which can halve the
// server's work. But where socket buffers are small, it stalls the server.
type tuner struct {
	long      bool
	began     time.Time // this round
	bytes     int       // in this round
	busy      int       // rounds in a row
	otherRate float64   // bytes a second, when the other pause was last used
}

func (t *tuner) observe(n int, now time.Time) {
	t.bytes += n
	elapsed := now.Sub(t.began)
	if elapsed < tuningRound {
		return
	}
	rate := float64(t.bytes) / elapsed.Seconds()
	if t.long {
		rate *= longBias
	}
	switch {
	case !t.long && t.bytes < shortReadBytes:
		t.busy = -1 // a trickle is passed on at once
	case t.busy%roundsPerTrial == 0 || rate < t.otherRate:
		t.long, t.otherRate = !t.long, rate
	}
	t.began, t.bytes, t.busy = now, 0, t.busy+1
}
