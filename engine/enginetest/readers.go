package enginetest

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Tests that use this file's functions need `make test-all`: they carry the
// build tag `all`, and their names start with TestReaders.

var (
	//go:embed read_pyiceberg.py
	pyicebergScript string
	//go:embed read_clickhouse.js
	clickHouseScript string
)

// Table names an Iceberg table in a folder, and the columns to read from it.
type Table struct {
	Dir     string
	Columns []string // none for all, in the table's order
}

// Reader returns the rows of each table, through an engine of its own. Starting
// one is slow, so give it all tables at once.
type Reader func(t testing.TB, tables ...Table) []Rows

// Readers lists the independent readers by name.
var Readers = map[string]Reader{"pyiceberg": ReadWithPyiceberg, "clickhouse": ReadWithClickHouse}

// readJob asks a script to write one JSON array a row to Output. The cells'
// forms are those that columnType.text takes.
type readJob struct {
	Dir     string   `json:"dir"`
	Columns []string `json:"columns"`
	Query   string   `json:"query"`
	Format  string   `json:"format"`
	Output  string   `json:"output"`
}

// ReadWithPyiceberg is a Reader.
func ReadWithPyiceberg(t testing.TB, tables ...Table) []Rows {
	t.Helper()
	return read(t, tables, func(jobs string) { Python(t, pyicebergScript, jobs) })
}

// ReadWithClickHouse is a Reader. ClickHouse has no NULL list, and reads one as
// empty. It cuts a time of day to whole seconds, and promises dates only in the
// years 1900 to 2299.
func ReadWithClickHouse(t testing.TB, tables ...Table) []Rows {
	t.Helper()
	return read(t, tables, func(jobs string) { runClickHouse(t, jobs) })
}

// Python runs a script that may import pyiceberg and pyarrow, and returns what
// it printed. The arguments start at sys.argv[1].
func Python(t testing.TB, script string, args ...string) string {
	t.Helper()
	python := exec.CommandContext(t.Context(), installed(t, "pyiceberg", "bin", "python"), append([]string{"-I", "-c", script}, args...)...)
	return output(t, python)
}

// ClickHouse runs a query in ClickHouse's engine, and returns its tab-separated
// result. IcebergLocal gives what to select from.
func ClickHouse(t testing.TB, query string) string {
	t.Helper()
	job := readJob{Query: query, Format: "TabSeparated", Output: filepath.Join(t.TempDir(), "result")}
	runClickHouse(t, marshal(t, []readJob{job}))
	result, err := os.ReadFile(job.Output)
	require.NoError(t, err)
	return string(result)
}

// IcebergLocal returns ClickHouse's table function for the table in dir, which
// must be absolute.
func IcebergLocal(dir string) string {
	return "icebergLocal(" + clickHouseQuote(`'`, dir+"/") + ")"
}

func runClickHouse(t testing.TB, jobs string) {
	t.Helper()
	node := exec.CommandContext(t.Context(), "node", "-e", clickHouseScript, installed(t, "chdb", "node_modules", "chdb"), jobs)
	node.Dir = "/" // The engine reads only below its working directory.
	node.Env = append(os.Environ(), "TZ=UTC")
	output(t, node)
}

func read(t testing.TB, tables []Table, run func(jobs string)) []Rows {
	t.Helper()
	scratch := t.TempDir()
	jobs, columns := make([]readJob, len(tables)), make([][]column, len(tables))
	for i, table := range tables {
		dir, err := filepath.Abs(table.Dir)
		require.NoError(t, err)
		metadata, err := currentMetadata(dir)
		require.NoError(t, err)
		columns[i], err = readColumns(metadata, table.Columns)
		require.NoError(t, err)
		jobs[i] = readJob{Dir: dir, Format: "JSONCompactEachRow", Output: filepath.Join(scratch, strconv.Itoa(i))}
		var expressions []string
		for _, c := range columns[i] {
			jobs[i].Columns = append(jobs[i].Columns, c.Name)
			expressions = append(expressions, c.Type.clickHouseCell(clickHouseQuote("`", c.Name)))
		}
		jobs[i].Query = fmt.Sprintf("SELECT %s FROM %s", strings.Join(expressions, ", "), IcebergLocal(dir))
	}
	run(marshal(t, jobs))
	results := make([]Rows, len(tables))
	for i, job := range jobs {
		var err error
		results[i], err = renderRows(job.Output, columns[i])
		require.NoError(t, err, job.Dir)
	}
	return results
}

// clickHouseCell wraps an expression so that it yields the form that text takes.
func (c columnType) clickHouseCell(value string) string {
	switch c.name {
	case "list":
		return fmt.Sprintf("arrayMap(e -> %s, %s)", c.element.clickHouseCell("e"), value)
	case "date":
		return "toInt32(" + value + ")"
	case "time":
		return "toInt64(" + value + ") * 1000000"
	case "timestamp", "timestamptz":
		return "toUnixTimestamp64Micro(" + value + ")"
	case "binary", "fixed":
		return "lower(hex(" + value + "))"
	case "decimal":
		return fmt.Sprintf("toDecimalString(%s, %d)", value, c.scale)
	case "float", "double":
		return "toString(" + value + ")"
	}
	return value
}

func clickHouseQuote(quote, text string) string {
	return quote + strings.NewReplacer(`\`, `\\`, quote, `\`+quote).Replace(text) + quote
}

func installed(t testing.TB, elements ...string) string {
	t.Helper()
	path := toolPath(elements...)
	_, err := os.Stat(path)
	require.NoError(t, err, "`make test-all` installs %s", elements[0])
	return path
}

func marshal(t testing.TB, jobs []readJob) string {
	t.Helper()
	text, err := json.Marshal(jobs)
	require.NoError(t, err)
	return string(text)
}

func output(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	require.NoError(t, err, stderr.String())
	return string(stdout)
}
