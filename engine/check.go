package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"

	"penstock/engine/problem"
)

// Report is what Check found.
type Report struct {
	Problems []error
	Warnings []string
	Tables   []string // that would be replicated
	Copies   []string // "table: reason", for each copy that a run would make
}

// Check reports all that would keep the config from running, and changes
// nothing. It works beside a running pipeline, since it judges by the
// destination's checkpoints and keeps its own state in memory.
func Check(ctx context.Context, opts Options) (report Report) {
	files := opts.files()
	if err := checkWritable(files, opts.Config.DataDir); err != nil {
		report.Problems = append(report.Problems, problem.New("data directory: %w", err).
			Remedy("make it writable, or choose another with --data-dir"))
	}
	opts.FS, opts.Log = vfs.NewMem(), slog.New(slog.DiscardHandler)
	e, err := Open(opts)
	if err != nil {
		report.Problems = append(report.Problems, err)
		return report
	}
	defer e.Close()
	told := map[string]bool{}
	for _, p := range e.pipelines {
		server, problems := p.examine(ctx)
		hasState := hasStore(files, p.dir)
		if len(problems) == 0 && !hasState {
			problems = append(problems, p.checkOwnership(server))
		}
		for _, err := range problems {
			if err != nil && !told[err.Error()] {
				told[err.Error()], report.Problems = true, append(report.Problems, err)
			}
		}
		p.reportTables(&report, server, hasState)
	}
	return report
}

func (p *pipeline) reportTables(report *Report, server Server, hasState bool) {
	for _, t := range p.sorted() {
		for _, warning := range t.warnings {
			report.Warnings = append(report.Warnings, fmt.Sprintf("%s: %s", t.name, warning))
		}
		if t.ignored() {
			report.Warnings = append(report.Warnings, fmt.Sprintf("%s is left out: %s", t.name, problem.Line(t.unusable)))
		}
		if t.unusable != nil || !t.selected {
			continue
		}
		report.Tables = append(report.Tables, t.name.String())
		replica, reason := t.ledger.Replica, ""
		switch {
		case !t.verified:
		case !replica.Exists():
			reason = notCopied
		case replica.Copy == "":
			reason = "its destination table was rolled back or written by something else"
		case !hasState:
			reason = "the data directory does not know its destination table"
		case !server.Started && p.config.Source.Slot == "":
			reason = server.Stream + " was lost"
		default:
			if reason = replica.Shaping.difference(p.shaping(t)); reason == "" {
				reason = conflict(replica.Schema, t.shape)
			}
			if warning := replica.Shaping.exposure(p.shaping(t)); warning != "" {
				report.Warnings = append(report.Warnings, fmt.Sprintf("%s: %s", t.name, warning))
			}
		}
		if reason != "" {
			report.Copies = append(report.Copies, fmt.Sprintf("%s: %s", t.name, reason))
		}
	}
}

// checkWritable makes and removes a file in dir, or in the nearest folder above
// it that exists.
func checkWritable(files vfs.FS, dir string) error {
	for {
		if _, err := files.Stat(dir); !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
			break
		}
		dir = filepath.Dir(dir)
	}
	probe := files.PathJoin(dir, ".penstock-check-"+rand.Text())
	file, err := files.Create(probe, vfs.WriteCategoryUnspecified)
	if err != nil {
		return fmt.Errorf("cannot write in %s: %w", dir, err)
	}
	return errors.Join(file.Close(), files.Remove(probe))
}
