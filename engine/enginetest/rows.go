package enginetest

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// Rows holds a table as sorted lines, each as PostgreSQL's COPY prints it in
// UTC: tabs between cells, \N for NULL, and backslash escapes within a cell.
//
//	7	t	12.50	2025-01-01 10:00:00.5+00	\\x00ff	{1,NULL}	\N
type Rows []string

// RequireSameRows fails the test unless both hold the same rows equally often.
// It prints only the first few differences, so it suits large tables.
func RequireSameRows(t testing.TB, want, got Rows) {
	t.Helper()
	if difference := compareRows(want, got); difference != "" {
		t.Fatal(difference)
	}
}

func compareRows(want, got Rows) string {
	const maxShown = 10
	summary := fmt.Sprintf("want %d rows, got %d", len(want), len(got))
	want, got = slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got))
	var differences []string
	for len(want)+len(got) > 0 {
		switch {
		case len(got) == 0 || len(want) > 0 && want[0] < got[0]:
			differences, want = append(differences, fmt.Sprintf("missing:    %.500s", want[0])), want[1:]
		case len(want) == 0 || got[0] < want[0]:
			differences, got = append(differences, fmt.Sprintf("unexpected: %.500s", got[0])), got[1:]
		default:
			want, got = want[1:], got[1:]
		}
	}
	if len(differences) == 0 {
		return ""
	}
	return fmt.Sprintf("%s, with %d differences:\n%s", summary, len(differences),
		strings.Join(differences[:min(len(differences), maxShown)], "\n"))
}
