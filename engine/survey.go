package engine

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"penstock/engine/config"
	"penstock/engine/problem"
	"penstock/formats/change"
)

// keepSurveying polls the source's catalog, for what the stream does not tell:
// new tables, schema changes of idle ones, and changes without events.
func (p *pipeline) keepSurveying(ctx context.Context) error {
	const least, most = 2 * time.Second, 30 * time.Second
	for pause := least; p.surveyor.wait(ctx, time.Now().Add(pause)); {
		started := time.Now()
		_, err := p.refresh(ctx)
		if err == nil {
			err = p.checkServer(ctx)
		}
		if err != nil && ctx.Err() == nil {
			p.log.Warn("could not read the source's catalog; trying again", "error", problem.Line(err))
		}
		pause = min(max(least, 50*time.Since(started)), most) // a large catalog is read less often
	}
	return nil
}

// refresh brings the tables in line with the catalog, and the source in line
// with the tables. Some of that takes effect only once passed has returned.
func (p *pipeline) refresh(ctx context.Context) (passed func(context.Context) error, err error) {
	p.surveying.Lock()
	defer p.surveying.Unlock()
	later, err := p.survey(ctx)
	if err == nil {
		err = p.enforce(ctx, false)
	}
	if err != nil || len(later) == 0 {
		return func(context.Context) error { return nil }, err
	}
	return p.raiseNow(ctx, func() {
		for _, work := range later {
			work()
		}
	})
}

// survey matches the config to the catalog. It returns the work that must wait
// until the stream has come as far as the catalog.
func (p *pipeline) survey(ctx context.Context) (later []func(), err error) {
	names, err := p.source.List(ctx)
	if err != nil {
		return nil, fmt.Errorf("source: %w", err)
	}
	var tables []*table
	var selections []Selection
	var epochs []int
	p.locked(func() {
		if err = p.selectTables(names); err != nil {
			return
		}
		for _, t := range p.sorted() {
			if t.active() {
				tables, selections, epochs = append(tables, t), append(selections, t.selection()), append(epochs, t.epoch)
			}
		}
	})
	if err != nil {
		return nil, err
	}
	accounts, err := p.source.Describe(ctx, selections)
	if err != nil {
		return nil, fmt.Errorf("source: %w", err)
	}
	p.locked(func() {
		collisions := p.collisions(tables)
		for i, t := range tables {
			if work := p.reconcile(t, accounts[i], collisions[t], epochs[i]); work != nil {
				later = append(later, work)
			}
		}
		p.surveyed = true
		p.hireCouriers()
		err = p.saveLedgers(p.sorted()...)
	})
	return later, err
}

// selectTables gives each table its settings.
func (p *pipeline) selectTables(names []change.TableName) error {
	// A table that the source has dropped still matches its pattern.
	known := map[change.TableName]bool{}
	for _, name := range names {
		known[name] = true
	}
	for _, t := range p.tables {
		if !known[t.name] && t.folded.Copy != "" {
			names = append(names, t.name)
		}
	}
	chosen, err := p.config.Select(names, p.identity.DefaultSchema)
	if err != nil {
		return err
	}
	unchosen := maps.Clone(p.tables)
	for _, c := range chosen {
		if dedicatedEntry(c.Table) != p.entry {
			continue
		}
		t := p.table(c.Name)
		delete(unchosen, c.Name)
		t.ignorable = !c.Named
		if !t.selected {
			p.configure(t, c.Table)
		}
	}
	for _, t := range unchosen {
		t.selected = false
	}
	for _, t := range p.tables {
		p.obey(t)
	}
	return nil
}

// obey acts on what the config and people have asked of a table.
func (p *pipeline) obey(t *table) {
	switch {
	case !t.active():
		p.markGap(t, "it was stopped")
	case t.ledger.Mode == Pause && time.Since(t.ledger.PausedAt) > t.settings.PauseLimit:
		p.markGap(t, "it was paused for longer than its pause_limit")
	case t.ledger.Resync && t.folded.Stale == "":
		p.markStale(t, "one was asked for")
	}
}

func (p *pipeline) configure(t *table, settings config.Table) {
	destination := p.destinationName(t.name, settings.Alias)
	if t.ledger.Destination != destination {
		t.ledger.Destination, t.ledger.Replica, t.ledger.History = destination, Checkpoint{}, Checkpoint{}
	}
	t.selected, t.settings = true, settings
	if t.replica == nil {
		t.replica, t.history = p.sink.Table(destination, p.store), p.sink.Table(historyName(destination), p.store)
	}
	if t.folded.Copy == "" {
		return
	}
	next := p.shaping(t)
	if reason := t.folded.Shaping.difference(next); reason != "" {
		p.markStale(t, reason)
		if warning := t.folded.Shaping.exposure(next); warning != "" {
			p.log.Warn(warning, "table", t.name.String())
		}
	} else if t.folded.Shaping.History && !next.History {
		t.folded.Shaping.History = false
		p.recordSoon(t)
	}
}

func (p *pipeline) shaping(t *table) shaping {
	return shapingOf(t.settings, t.ledger.Destination, p.config.SystemColumns)
}

// reconcile takes the source's account of a table, as read at an epoch.
func (p *pipeline) reconcile(t *table, account SourceTable, collision error, epoch int) (later func()) {
	schema, unusable := p.shape(t, account)
	if collision != nil {
		unusable = collision
	}
	if unusable != nil && (t.unusable == nil || t.unusable.Error() != unusable.Error()) && (p.surveyed || t.ignorable) {
		p.log.Warn("the table cannot be captured", "table", t.name.String(), "error", problem.Line(unusable))
	}
	if !slices.Equal(t.warnings, account.Warnings) {
		for _, warning := range account.Warnings {
			p.log.Warn(warning, "table", t.name.String())
		}
	}
	// A config that is wrong is never ignored.
	t.unusable, t.ignorable = unusable, t.ignorable && account.Problem != nil
	t.shape, t.warnings = schema, account.Warnings

	f, copyID := &t.folded, t.folded.Copy
	switch {
	case f.Gap || t.epoch != epoch:
		return nil
	case unusable != nil:
		// What was committed before it broke is still delivered.
		return func() {
			if f.Copy == copyID && !f.Gap {
				if p.sealChanges(t, BySchema); f.Stale == "" {
					f.SoundThrough = p.cursor.Sequence
				}
				p.markGap(t, "it could not be captured for a while")
			}
		}
	case f.Stale != "":
		return nil
	}
	if reason := p.source.Drift(f.Account, account); reason != "" {
		p.markStale(t, reason)
		return nil
	}
	if f.Account.Version != account.Version || !f.Account.Schema.Equal(account.Schema) {
		f.Account = account
		p.recordSoon(t)
	}
	if p.checkShape(t); withoutFlattened(f.Schema).Equal(schema) {
		return nil
	}
	return func() {
		// If the stream has brought a layout since, that may be the newer.
		if t.epoch == epoch && !f.Gap {
			f.Known = account.Schema
			p.adopt(t, schema)
			p.checkShape(t)
		}
	}
}

// shape returns the schema that a table's rows have after its rules.
func (p *pipeline) shape(t *table, account SourceTable) (change.Schema, error) {
	if account.Problem != nil {
		return change.Schema{}, account.Problem
	}
	plan, err := p.rules(t.settings).Compile(account.Schema)
	if err != nil {
		return change.Schema{}, err
	}
	schema := plan.Schema()
	if t.settings.History {
		if _, _, err := p.historySchema(change.Schema{}, schema); err != nil {
			return schema, err
		}
	}
	return schema, p.checkColumns(schema)
}

// enforce has the source capture and stream just the tables that need it. With
// repair it asks even if those are the same as before.
func (p *pipeline) enforce(ctx context.Context, repair bool) error {
	var selections []Selection
	captured := map[*table]bool{}
	p.locked(func() {
		for _, t := range p.sorted() {
			if captured[t] = t.active() && t.unusable == nil; captured[t] {
				selections = append(selections, t.selection())
			}
			repair = repair || t.captured != captured[t]
		}
	})
	if repair {
		if err := p.source.Capture(ctx, selections); err != nil {
			return fmt.Errorf("source: %w", err)
		}
	}
	interrupt := func() {}
	p.locked(func() {
		for t, is := range captured {
			if t.captured = is; t.streamed != t.wantsChanges() && p.interruptStream != nil {
				interrupt = p.interruptStream
			}
		}
	})
	interrupt()
	return nil
}
