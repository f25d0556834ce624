package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDemoDeletesOnlyItsOwnLake(t *testing.T) {
	lake := filepath.Join(t.TempDir(), "lake")
	require.NoError(t, clearLake(lake))

	require.NoError(t, os.Mkdir(lake, 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(lake, "demo"), nil, 0o644))
	require.ErrorContains(t, clearLake(lake), "did not make")

	require.NoError(t, signLake(lake))
	users := filepath.Join(lake, "users")
	require.NoError(t, os.WriteFile(users, nil, 0o644))
	require.ErrorContains(t, clearLake(lake), "did not make")

	require.NoError(t, os.Remove(users))
	require.NoError(t, clearLake(lake))
	require.NoDirExists(t, lake)
}
