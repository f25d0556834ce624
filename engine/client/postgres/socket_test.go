package postgres

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTunerSettlesOnTheFasterPause(t *testing.T) {
	var tuner tuner
	now := tuner.began
	longRounds := func(briefBytes, longBytes int) (n int) {
		for range 100 {
			bytes := briefBytes
			if tuner.long {
				bytes, n = longBytes, n+1
			}
			now = now.Add(tuningRound)
			tuner.observe(bytes, now)
		}
		return n
	}
	require.Zero(t, longRounds(100, 100))
	require.Greater(t, longRounds(4<<20, 8<<20), 90)
	require.Less(t, longRounds(4<<20, 1<<20), 10)
	require.Less(t, longRounds(4<<20, 100<<10), 10) // so slow that it looks like a trickle
}
