package iceberg

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go/table"

	"penstock/engine"
	"penstock/engine/problem"
)

const (
	checkpointProperty = "penstock.checkpoint"
	ledgerProperty     = "penstock.ledger"

	formatVersion = 2 // Iceberg's
	ledgerFormat  = 1 // ours
)

// A ledger is what the sink itself remembers of its last commit.
type ledger struct {
	Format   int            `json:"format"`
	Snapshot int64          `json:"snapshot"`
	Sequence int64          `json:"sequence"`
	Rows     int64          `json:"rows"`   // live in that snapshot
	Fields   map[string]int `json:"fields"` // field ids by Column.ID
	Extremes extremes       `json:"extremes,omitempty"`
}

// A version is one metadata file. Number 0 is a table that does not exist.
type version struct {
	number     int
	file       fs.FileInfo
	metadata   table.Metadata
	checkpoint engine.Checkpoint
	ledger     ledger

	// Load never touches these, so they need no lock.
	contents *contents // read when first needed
	hinted   bool      // the hint is known to name this version
}

func (v *version) snapshot() *table.Snapshot {
	if v.metadata == nil {
		return nil
	}
	return v.metadata.CurrentSnapshot()
}

func (t *sinkTable) versionPath(number int) string {
	return path.Join(t.metadataDir(), fmt.Sprintf("v%d.metadata.json", number))
}

// latest returns the newest version, for two calls of stat if it is the cached one.
func (t *sinkTable) latest() (*version, error) {
	t.caching.Lock()
	defer t.caching.Unlock()
	if t.cached != nil && t.isLatest(t.cached) {
		return t.cached, nil
	}
	number, err := t.latestNumber()
	if err != nil || number == 0 {
		return &version{}, err
	}
	t.cached, err = t.readVersion(number)
	return t.cached, err
}

// isLatest relies on old versions being removed oldest first: if the next was
// not there and this one still is, there was no next.
func (t *sinkTable) isLatest(v *version) bool {
	if v.number == 0 {
		number, err := t.latestNumber()
		return err == nil && number == 0
	}
	if _, err := t.files.Stat(t.versionPath(v.number + 1)); !errors.Is(err, fs.ErrNotExist) {
		return false
	}
	file, err := t.files.Stat(t.versionPath(v.number))
	return err == nil && file.Size() == v.file.Size() && file.ModTime().Equal(v.file.ModTime())
}

func (t *sinkTable) latestNumber() (int, error) {
	names, err := t.files.List(t.metadataDir())
	if err != nil {
		return 0, err
	}
	latest, foreign := 0, false
	for _, name := range names {
		digits := strings.TrimPrefix(strings.TrimSuffix(name, ".metadata.json"), "v")
		if number, err := strconv.Atoi(digits); err == nil && name == path.Base(t.versionPath(number)) {
			latest = max(latest, number)
		}
		foreign = foreign || strings.Contains(name, ".metadata.json")
	}
	if latest > 0 {
		return latest, nil
	}
	names, err = t.files.List(t.dir)
	for _, name := range names {
		foreign = foreign || name != "data" && name != "metadata" && name[0] != '.'
	}
	if foreign {
		return 0, t.foreign()
	}
	return 0, err
}

func (t *sinkTable) foreign() error {
	return problem.New("%s holds a table or files that Penstock did not create", t.dir).
		Remedy("move that folder away, or give the table an alias or another destination.schema")
}

func (t *sinkTable) readVersion(number int) (*version, error) {
	file, err := t.files.Stat(t.versionPath(number))
	if err != nil {
		return nil, err
	}
	content, err := readFile(t.files, t.versionPath(number))
	if err != nil {
		return nil, err
	}
	v := &version{number: number, file: file}
	if v.metadata, err = table.ParseMetadataBytes(content); err != nil {
		return nil, t.unreadable(number, err)
	}
	properties := v.metadata.Properties()
	if properties[checkpointProperty] == "" {
		return nil, t.foreign()
	}
	if err := errors.Join(
		json.Unmarshal([]byte(properties[checkpointProperty]), &v.checkpoint),
		json.Unmarshal([]byte(properties[ledgerProperty]), &v.ledger),
	); err != nil {
		return nil, t.unreadable(number, err)
	}
	spec := v.metadata.PartitionSpec()
	switch {
	case v.ledger.Format != ledgerFormat:
		return nil, problem.New("%s was written by a later Penstock", t.dir).Remedy("upgrade Penstock")
	case v.metadata.Location() != t.dir:
		return nil, problem.New("the table in %s was created in %s, and Iceberg names files by their whole paths", t.dir, v.metadata.Location()).
			Remedy("reach the lake by its first path, or remove this table's folder to have it copied again")
	case v.metadata.Version() != formatVersion || !spec.IsUnpartitioned():
		return nil, problem.New("another program has partitioned %s or changed its format version", t.dir).Remedy(startAgainRemedy)
	}
	return v, nil
}

const startAgainRemedy = "move the table's folder away to have it copied again"

func (t *sinkTable) unreadable(number int, err error) error {
	return problem.New("cannot read %s: %w", t.versionPath(number), err).Remedy(startAgainRemedy)
}

func (t *sinkTable) Checkpoint(ctx context.Context) (engine.Checkpoint, error) {
	_, checkpoint, err := t.current(ctx)
	return checkpoint, err
}

// current returns the newest version, and its checkpoint as the engine must see it.
func (t *sinkTable) current(ctx context.Context) (*version, engine.Checkpoint, error) {
	v, err := t.latest()
	if err != nil || v.number == 0 {
		return v, engine.Checkpoint{}, err
	}
	if t.store != nil && !v.hinted {
		// Whoever published this version may have died before it was durable.
		if err := t.files.Sync(t.metadataDir()); err != nil {
			return nil, engine.Checkpoint{}, err
		}
		if err := t.writeHint(v); err != nil {
			return nil, engine.Checkpoint{}, err
		}
	}
	intact, err := t.intact(ctx, v)
	if err != nil {
		return nil, engine.Checkpoint{}, err
	}
	checkpoint := v.checkpoint
	if !intact {
		checkpoint.Copy = ""
	}
	return v, checkpoint, nil
}

func (t *sinkTable) writeHint(v *version) (err error) {
	hint, want := path.Join(t.metadataDir(), "version-hint.text"), strconv.Itoa(v.number)
	if got, _ := readFile(t.files, hint); string(got) != want {
		err = t.files.Overwrite(hint, []byte(want))
	}
	v.hinted = err == nil
	return err
}

// intact reports whether the table has the rows of our last commit: all that
// others have done since is to rewrite files and expire snapshots.
func (t *sinkTable) intact(ctx context.Context, v *version) (bool, error) {
	schema := v.metadata.CurrentSchema()
	for _, id := range v.ledger.Fields {
		if _, ok := schema.FindFieldByID(id); !ok {
			return false, nil
		}
	}
	for snapshot := v.snapshot(); snapshot != nil; snapshot = v.metadata.SnapshotByID(*snapshot.ParentSnapshotID) {
		switch {
		case snapshot.SnapshotID == v.ledger.Snapshot:
			return true, nil
		case snapshot.SequenceNumber <= v.ledger.Sequence || snapshot.ParentSnapshotID == nil,
			snapshot.Summary == nil || snapshot.Summary.Operation != table.OpReplace:
			return false, nil
		case *snapshot.ParentSnapshotID == v.ledger.Snapshot:
			return true, nil
		case snapshot.SequenceNumber == v.ledger.Sequence+1:
			return false, nil // it came straight after ours, and builds on another
		}
	}
	if v.snapshot() == nil {
		return false, nil
	}
	// The snapshots that would tell have expired. The count of rows is what is left to go by.
	rows, err := t.countRows(ctx, v)
	return rows == v.ledger.Rows, err
}
