package postgres

import (
	"slices"
	"strings"

	"penstock/engine"
	client "penstock/engine/client/postgres"
	"penstock/engine/problem"
)

// key returns the names of the columns that tell the table's rows apart.
func (t *table) key(selection engine.Selection) ([]string, error) {
	if selection.AppendOnly {
		return nil, nil
	}
	key := selection.Key
	if len(key) == 0 {
		own := t.index(isPrimary)
		if own == nil && t.Identity == "i" {
			own = t.index(isIdentity)
		}
		if own == nil {
			return nil, t.keyless()
		}
		key = own.Columns
	}
	for i, name := range key {
		switch a := t.attribute(name); {
		case a == nil || slices.Index(key, name) < i:
			return nil, problem.Usage("primary_key names %q twice, or it is no column of %s", name, t.name()).Remedy("correct the name")
		case a.Generated:
			return nil, problem.New("key column %q of %s is generated, so changes do not carry it", name, t.name()).
				Remedy("set primary_key to the columns of another unique index, or set append_only")
		case !a.NotNull:
			return nil, problem.New("key column %q of %s may be NULL", name, t.name()).
				Remedy("ALTER TABLE %s ALTER %s SET NOT NULL;", t.SQL, client.Identifier(name))
		}
	}
	switch {
	case t.index(func(i index) bool { return i.Immediate && covers(key, i.Columns) }) != nil:
		return key, nil
	case t.index(func(i index) bool { return covers(key, i.Columns) }) != nil:
		return nil, problem.New("the key of %s is deferrable, so two rows may share it for a time", t.name()).
			Remedy("make the constraint anew without DEFERRABLE, or: %s", t.identify(key))
	default:
		return nil, problem.New("no unique index of %s makes (%s) a key", t.name(), strings.Join(key, ", ")).Remedy("%s", t.identify(key))
	}
}

func isPrimary(i index) bool  { return i.Primary }
func isIdentity(i index) bool { return i.Identity }

func (t *table) keyless() error {
	fact := problem.New("%s has no primary key", t.name())
	usable := t.index(func(i index) bool {
		return i.Immediate && !slices.ContainsFunc(i.Columns, func(name string) bool { return !t.attribute(name).NotNull })
	})
	if usable != nil {
		return fact.Remedy("ALTER TABLE %s REPLICA IDENTITY USING INDEX %s;", t.SQL, usable.SQL)
	}
	return fact.Remedy("ALTER TABLE %s ADD PRIMARY KEY (...);  or set append_only: true to take its inserts only", t.SQL)
}

// identify returns the statements that put the key in the replica identity.
func (r *relation) identify(key []string) string {
	exact := r.index(func(i index) bool { return i.Immediate && covers(i.Columns, key) && covers(key, i.Columns) })
	alter := "ALTER TABLE " + r.SQL + " REPLICA IDENTITY "
	switch {
	case exact == nil:
		name := client.Identifier(r.Name + "_identity")
		return "CREATE UNIQUE INDEX " + name + " ON " + r.SQL + " (" + identifiers(key) + "); " + alter + "USING INDEX " + name + ";"
	case exact.Primary:
		return alter + "DEFAULT;"
	default:
		return alter + "USING INDEX " + exact.SQL + ";"
	}
}

// identity returns the columns that the WAL holds of an old row, unless it holds all.
func (r *relation) identity() (columns []string, full bool) {
	var used *index
	switch r.Identity {
	case "d":
		used = r.index(isPrimary)
	case "i":
		used = r.index(isIdentity)
	}
	if used != nil && used.Immediate {
		columns = used.Columns
	}
	return columns, r.Identity == "f"
}

// checkIdentity makes sure that each update and delete names its row's key. It
// also keeps us from publishing a table whose updates would then be refused.
func (t *table) checkIdentity(key []string) error {
	for _, leaf := range t.leaves {
		if columns, full := leaf.identity(); !full && !covers(columns, key) {
			return problem.New("the replica identity of %s does not hold the key (%s), so updates and deletes would not name their rows",
				leaf.name(), strings.Join(key, ", ")).Remedy("%s", leaf.identify(key))
		}
	}
	return nil
}

// checkLaterPartitions keeps us from publishing a table whose next partition
// would refuse updates: it inherits a primary key, but no other replica identity.
func (s *source) checkLaterPartitions(t *table, selection engine.Selection) error {
	inherited := t.index(func(i index) bool { return i.Primary && i.Immediate })
	if !s.ownPublications || !t.partitioned() || selection.AppendOnly || inherited != nil {
		return nil
	}
	return problem.New("%s is partitioned and has no primary key, so publishing it would make updates of each new partition fail", t.name()).
		Remedy("ALTER TABLE %s ADD PRIMARY KEY (...);  or set append_only: true to take its inserts only", t.SQL)
}

// checkGenerated finds the tables whose updates and deletes PostgreSQL 18
// refuses once they are published.
func (c *catalog) checkGenerated(t *table, selection engine.Selection) error {
	if c.serverVersion < 18 || selection.AppendOnly {
		return nil
	}
	for _, a := range t.attributes {
		if !a.Generated || a.Dropped {
			continue
		}
		for _, leaf := range t.leaves {
			if columns, full := leaf.identity(); full || slices.Contains(columns, a.Name) {
				key, _ := t.key(selection)
				return problem.New("the replica identity of %s holds the generated column %q, so publishing it would make its updates fail",
					leaf.name(), a.Name).Remedy("%s", leaf.identify(key))
			}
		}
	}
	return nil
}

func covers(all, some []string) bool {
	return !slices.ContainsFunc(some, func(name string) bool { return !slices.Contains(all, name) })
}

func identifiers(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = client.Identifier(name)
	}
	return strings.Join(quoted, ", ")
}
