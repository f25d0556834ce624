package iceberg

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"
)

// partsKey is in the summary of each snapshot that loaded parts joined.
const partsKey = "penstock.parts"

// initialProperties are set once, so a user may change them.
var initialProperties = iceberg.Properties{
	table.MetadataPreviousVersionsMaxKey:      "20",
	table.MetadataDeleteAfterCommitEnabledKey: "true",
}

var errOvertaken = errors.New("another writer committed first")

// commitPrefix names Penstock, because other writers begin names with a number too.
func commitPrefix(number int) string { return fmt.Sprintf("penstock-%05d-", number) }

// commit publishes the next version, and makes the view its snapshot.
func (d *delivery) commit(ctx context.Context) (*version, error) {
	next, err := d.nextVersion()
	if err != nil {
		return nil, err
	}
	content, err := json.Marshal(next.metadata)
	if err != nil {
		return nil, err
	}
	t, path := d.table, d.table.versionPath(next.number)
	if err := errors.Join(t.files.Sync(t.metadataDir()), ctx.Err()); err != nil {
		return nil, err
	}
	if !t.isLatest(d.base) { // the next number may be free because it is long past
		return nil, errOvertaken
	}
	if err := t.files.Publish(path, content); err != nil {
		// Even "it exists" may be the answer to a resent request, so only
		// another's content proves that the files are not needed.
		if published, readErr := readFile(t.files, path); readErr == nil && !bytes.Equal(published, content) {
			return nil, errOvertaken
		}
		d.draft.keep()
		return nil, err
	}
	d.draft.keep()
	d.view.metadata, d.view.snapshot = next.metadata, next.snapshot()

	if next.file, err = t.files.Stat(path); err != nil {
		return nil, err
	}
	if err := t.writeHint(next); err != nil {
		return nil, err
	}
	t.caching.Lock()
	defer t.caching.Unlock()
	t.cached = next
	return next, nil
}

// nextVersion writes the new snapshot's manifests, and builds its metadata.
func (d *delivery) nextVersion() (*version, error) {
	builder, err := d.metadataBuilder()
	if err != nil {
		return nil, err
	}
	snapshot, err := d.writeSnapshot(builder.CurrentSchema())
	if err != nil {
		return nil, err
	}
	next := &version{number: d.base.number + 1, contents: d.view.contents, ledger: ledger{
		Format: ledgerFormat, Snapshot: snapshot.SnapshotID, Sequence: d.sequence, Rows: d.rows,
		Fields: d.view.layout.fieldIDs(), Extremes: d.view.extremes,
	}}
	checkpoint, err := json.Marshal(d.batch.To)
	if err != nil {
		return nil, err
	}
	ledger, err := json.Marshal(next.ledger)
	if err := errors.Join(
		err,
		json.Unmarshal(checkpoint, &next.checkpoint), // shares no memory with the caller's
		builder.SetProperties(iceberg.Properties{checkpointProperty: string(checkpoint), ledgerProperty: string(ledger)}),
		builder.AddSnapshot(snapshot),
		builder.SetSnapshotRef(table.MainBranch, snapshot.SnapshotID, table.BranchRef),
	); err != nil {
		return nil, err
	}
	next.metadata, err = builder.Build()
	return next, err
}

// metadataBuilder starts from the base, or from nothing, and sets the schema.
// table.NewMetadata would renumber the fields, which loaded parts already have.
func (d *delivery) metadataBuilder() (builder *table.MetadataBuilder, err error) {
	const lastAdded = -1
	if d.base.metadata != nil {
		builder, err = table.MetadataBuilderFromBase(d.base.metadata, d.table.versionPath(d.base.number))
	} else {
		builder, err = table.NewMetadataBuilder(formatVersion)
	}
	if err != nil {
		return nil, err
	}
	if err := builder.AddSchema(d.view.layout.icebergSchema()); err != nil {
		return nil, err
	}
	if err := builder.SetCurrentSchemaID(lastAdded); err != nil || d.base.metadata != nil {
		return builder, err
	}
	return builder, errors.Join(
		builder.SetUUID(uuid.New()),
		builder.SetLoc(d.table.dir),
		builder.AddSortOrder(new(table.UnsortedSortOrder)),
		builder.SetDefaultSortOrderID(lastAdded),
		builder.AddPartitionSpec(new(iceberg.NewPartitionSpec()), true),
		builder.SetDefaultSpecID(lastAdded),
		builder.SetProperties(initialProperties),
	)
}

func (d *delivery) writeSnapshot(schema *iceberg.Schema) (*table.Snapshot, error) {
	snapshot := &table.Snapshot{
		SnapshotID: 1 + rand.Int64N(math.MaxInt64), SequenceNumber: d.sequence, SchemaID: &schema.ID,
		TimestampMs: time.Now().UnixMilli(), Summary: d.summary(),
	}
	if d.base.metadata != nil { // time travel needs times that rise, whatever the clock does
		snapshot.TimestampMs = max(snapshot.TimestampMs, d.base.metadata.LastUpdatedMillis()+1)
	}
	if parent := d.base.snapshot(); parent != nil {
		snapshot.ParentSnapshotID = &parent.SnapshotID
	}
	for _, content := range []iceberg.ManifestContent{iceberg.ManifestContentData, iceberg.ManifestContentDeletes} {
		if err := d.writeManifest(snapshot, schema, content); err != nil {
			return nil, err
		}
	}
	snapshot.ManifestList = d.draft.newPath(d.table.metadataDir(), "-snapshot.avro")
	return snapshot, writeFile(d.table.files, snapshot.ManifestList, func(w io.Writer) error {
		return iceberg.WriteManifestList(formatVersion, w, snapshot.SnapshotID, snapshot.ParentSnapshotID, &d.sequence, 0, d.view.manifests)
	})
}

// writeManifest lists the added files of one kind, if there are any.
func (d *delivery) writeManifest(snapshot *table.Snapshot, schema *iceberg.Schema, content iceberg.ManifestContent) error {
	files := slices.DeleteFunc(slices.Clone(d.added), func(file newFile) bool {
		return (file.Deletes != "") != (content == iceberg.ManifestContentDeletes)
	})
	if len(files) == 0 {
		return nil
	}
	var encoded bytes.Buffer
	writer, err := iceberg.NewManifestWriter(formatVersion, &encoded, *iceberg.UnpartitionedSpec, schema, snapshot.SnapshotID, iceberg.WithManifestWriterContent(content))
	if err != nil {
		return err
	}
	var rows int64
	for _, file := range files {
		entry, err := file.entry(snapshot.SnapshotID)
		if err != nil {
			return err
		}
		if err := writer.Add(entry); err != nil {
			return err
		}
		rows += file.Rows
	}
	if err := writer.Close(); err != nil {
		return err
	}
	// The writer's own description lacks the sequence number, which later commits need.
	path := d.draft.newPath(d.table.metadataDir(), "-manifest.avro")
	d.view.manifests = append(d.view.manifests,
		iceberg.NewManifestFile(formatVersion, path, int64(encoded.Len()), int32(iceberg.UnpartitionedSpec.ID()), snapshot.SnapshotID).
			Content(content).SequenceNum(d.sequence, d.sequence).AddedFiles(int32(len(files))).AddedRows(rows).Build())
	return writeFile(d.table.files, path, func(w io.Writer) error {
		_, err := encoded.WriteTo(w)
		return err
	})
}

// summary has exact totals, since some readers answer count(*) from them.
func (d *delivery) summary() *table.Summary {
	var added totals
	for _, file := range d.added {
		added.count(file.content(), file.fileRef)
	}
	to := d.batch.To
	summary := &table.Summary{Operation: table.OpAppend, Properties: iceberg.Properties{
		"penstock.pipeline":      to.Pipeline,
		"penstock.copy":          to.Copy,
		"penstock.batch":         strconv.FormatUint(to.Batch, 10),
		"penstock.position":      to.Position.String(),
		"total-equality-deletes": "0",
	}}
	for prefix, counts := range map[string]totals{"added-": added, "total-": d.view.totals} {
		for name, count := range map[string]int64{
			"data-files": counts.dataFiles, "records": counts.records, "files-size": counts.bytes,
			"delete-files": counts.deleteFiles, "position-deletes": counts.positionDeletes,
		} {
			summary.Properties[prefix+name] = strconv.FormatInt(count, 10)
		}
	}
	if len(d.batch.Parts) > 0 {
		summary.Properties[partsKey] = strconv.Itoa(len(d.batch.Parts))
	}
	if removes := added.deleteFiles > 0 || d.batch.Replace && d.base.snapshot() != nil; removes && added.dataFiles > 0 {
		summary.Operation = table.OpOverwrite
	} else if removes {
		summary.Operation = table.OpDelete
	}
	return summary
}
