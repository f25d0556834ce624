package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestBaselineTakesTheFirstStreamsOptions(t *testing.T) {
	options, err := streamOptions(`LOG:  received replication command: START_REPLICATION SLOT "a" LOGICAL 0/0 (proto_version '1', "binary" 'true', publication_names '"it''s","b"')
LOG:  received replication command: START_REPLICATION SLOT "b" LOGICAL 0/0 (proto_version '2')`)
	require.NoError(t, err)
	require.Equal(t, []string{"proto_version=1", "binary=true", `publication_names="it's","b"`}, options)
}

func TestTargetsUseMedianTimesAndTheHighestPeak(t *testing.T) {
	b := bench{
		options: options{rows: 2_000_000, scenarios: []string{catchUp}},
		results: results{
			streamBaseline: {{wall: 8 * time.Second}},
			catchUp: {
				{9 * time.Second, 9 * time.Second, 100 << 20},
				{3 * time.Second, 3 * time.Second, 400 << 20},
				{4 * time.Second, 5 * time.Second, 100 << 20},
			},
		},
	}
	var table strings.Builder
	b.reportTargets(&table)
	require.Contains(t, table.String(), "`pg_recvlogical` | 0.8 | 0.5 | met |")
	require.Contains(t, table.String(), "per million changes | 6 | 5 | met |")
	require.Contains(t, table.String(), "peak MiB | 384 | 400 | missed |")
}
