package iceberg

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// tidy removes what a commit has made needless.
func (d *delivery) tidy(ctx context.Context, committed *version) error {
	t := d.table
	err := t.removeOldVersions(d.base, committed)
	if !t.swept {
		// No other attempt at this version can land now.
		isRival := func(name string) bool {
			return strings.HasPrefix(name, commitPrefix(committed.number)) && !strings.HasPrefix(name, d.draft.prefix)
		}
		err = errors.Join(err, t.removeFiles(t.dataDir(), isRival), t.removeFiles(t.metadataDir(), isRival))
	}
	for copyID := range d.loaded {
		err = errors.Join(err, t.removeUnnamedParts(ctx, committed, copyID))
	}
	if copyID := committed.checkpoint.Copy; t.store != nil && copyID != d.base.checkpoint.Copy {
		err = errors.Join(err, t.dropIndexes(func(name string) bool { return name != t.indexName(copyID) }))
	}
	return err
}

// removeOldVersions removes, oldest first, the metadata files that have left the log.
func (t *sinkTable) removeOldVersions(base, committed *version) error {
	if base.metadata == nil || !committed.metadata.Properties().GetBool(table.MetadataDeleteAfterCommitEnabledKey, false) {
		return nil
	}
	logged := slices.Collect(committed.metadata.PreviousFiles())
	for old := range base.metadata.PreviousFiles() {
		if !slices.Contains(logged, old) && path.Dir(old.MetadataFile) == t.metadataDir() {
			if err := t.files.Remove(old.MetadataFile); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return nil
}

// removeUnnamedParts removes the files of a copy that no snapshot has. It
// compares names, since a path can be spelt in many ways.
func (t *sinkTable) removeUnnamedParts(ctx context.Context, v *version, copyID string) error {
	var snapshots []table.Snapshot
	if v.metadata != nil {
		snapshots = v.metadata.Snapshots()
	}
	named, read := map[string]bool{}, map[string]bool{}
	for _, snapshot := range snapshots {
		// A snapshot that parts did not join has none that its parent lacks.
		joined := snapshot.Summary != nil && snapshot.Summary.Properties[partsKey] != ""
		if !joined && snapshot.ParentSnapshotID != nil && v.metadata.SnapshotByID(*snapshot.ParentSnapshotID) != nil {
			continue
		}
		manifests, err := t.readManifestList(&snapshot)
		if err != nil {
			return err
		}
		for _, manifest := range manifests {
			if manifest.ManifestContent() != iceberg.ManifestContentData || read[manifest.FilePath()] {
				continue
			}
			read[manifest.FilePath()] = true
			if err := t.eachEntry(ctx, manifest, func(entry iceberg.ManifestEntry) error {
				named[path.Base(entry.DataFile().FilePath())] = true
				return nil
			}); err != nil {
				return err
			}
		}
	}
	prefix := partPrefix(copyID)
	return t.removeFiles(t.dataDir(), func(name string) bool { return strings.HasPrefix(name, prefix) && !named[name] })
}

func (t *sinkTable) removeFiles(dir string, match func(name string) bool) error {
	names, err := t.files.List(dir)
	for _, name := range names {
		if match(name) {
			err = errors.Join(err, t.files.Remove(path.Join(dir, name)))
		}
	}
	return err
}
