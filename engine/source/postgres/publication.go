package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"penstock/engine"
	client "penstock/engine/client/postgres"
	"penstock/engine/problem"
)

// PostgreSQL refuses updates and deletes that are published for a table with no
// replica identity, so append-only tables have a publication without them.
const (
	allOperations    = "insert, update, delete, truncate"
	insertOperations = "insert, truncate"
)

type publication struct {
	Name       string
	Stamp      string // changes with each ALTER of its options
	Operations string
	AllTables  bool
	ViaRoot    bool
	Generated  bool // it sends generated columns
}

// Columns that only some versions have are read through JSON.
const publicationsSQL = `
	SELECT pubname, oid || '.' || xmin::text,
	    concat_ws(', ', CASE WHEN pubinsert THEN 'insert' END, CASE WHEN pubupdate THEN 'update' END,
	                    CASE WHEN pubdelete THEN 'delete' END, CASE WHEN pubtruncate THEN 'truncate' END),
	    puballtables, pubviaroot, coalesce(to_jsonb(p) ->> 'pubgencols' <> 'n', false)
	FROM pg_publication p WHERE pubname = ANY ($1)`

// membership puts a table in a publication.
type membership struct {
	Publication string
	Table       uint32
	Entry       uint32 // the catalog row that does so, or 0 for all tables
	Partial     bool   // it has a row filter or a column list
}

// The view pg_publication_tables would wait for locks.
const (
	membershipsSQL = `
		SELECT pubname, prrelid, r.oid, %s FROM pg_publication p JOIN pg_publication_rel r ON prpubid = p.oid
		WHERE pubname = ANY ($1) AND prrelid = ANY ($2)
		UNION ALL SELECT pubname, unnest($2::oid[]), 0, false FROM pg_publication WHERE pubname = ANY ($1) AND puballtables`
	schemaMembershipsSQL = `
		UNION ALL SELECT pubname, c.oid, n.oid, false
		FROM pg_publication p JOIN pg_publication_namespace n ON pnpubid = p.oid JOIN pg_class c ON relnamespace = pnnspid
		WHERE pubname = ANY ($1) AND c.oid = ANY ($2)`
)

func (c *catalog) queuePublications(batch *pgx.Batch, tables []uint32, names []string) {
	each(batch.Queue(publicationsSQL, names), func(p publication) { c.publications[p.Name] = p })
	sql := fmt.Sprintf(membershipsSQL, "false")
	if c.serverVersion >= 15 {
		sql = fmt.Sprintf(membershipsSQL, "prqual IS NOT NULL OR prattrs IS NOT NULL") + schemaMembershipsSQL
	}
	each(batch.Queue(sql, names, tables), func(m membership) {
		if t := c.tables[m.Table]; t != nil && t.published[m.Publication] == (membership{}) {
			t.published[m.Publication] = m
		}
	})
}

func (s *source) publications() []string {
	return slices.Compact([]string{s.publication, s.insertPublication})
}

func (s *source) publicationFor(selection engine.Selection) string {
	if selection.AppendOnly {
		return s.insertPublication
	}
	return s.publication
}

func operationsFor(appendOnly bool) string {
	if appendOnly {
		return insertOperations
	}
	return allOperations
}

// checkPublishable makes sure that we can publish the table, or that a DBA has.
func (s *source) checkPublishable(c *catalog, t *table, selection engine.Selection) error {
	name := s.publicationFor(selection)
	member, published := t.published[name]
	if s.ownPublications {
		if published || t.Owned {
			return nil
		}
		return problem.New("only the owner of %s may publish it, and user %s is not", t.name(), c.user).
			Remedy("GRANT %s TO %s;  or, since that gives all the owner's rights, have a DBA create a publication, and name it in source.publication", t.Owner, c.user)
	}
	p, exists := c.publications[name]
	alter := "ALTER PUBLICATION " + client.Identifier(name)
	switch {
	case !exists:
		return s.missingPublication()
	case !published:
		return problem.New("publication %q does not hold %s", name, t.name()).Remedy("%s ADD TABLE %s;", alter, t.only())
	case member.Partial:
		return problem.New("publication %q has a row filter or a column list for %s", name, t.name()).
			Remedy("%[1]s DROP TABLE %[2]s; %[1]s ADD TABLE %[2]s;", alter, t.only())
	case !covers(strings.Split(p.Operations, ", "), strings.Split(operationsFor(selection.AppendOnly), ", ")):
		return problem.New("publication %q sends only: %s", name, p.Operations).
			Remedy("%s SET (publish = '%s');", alter, operationsFor(selection.AppendOnly))
	case t.partitioned() && !p.ViaRoot:
		return problem.New("publication %q sends the changes of %s under its partitions' names", name, t.name()).
			Remedy("%s SET (publish_via_partition_root = true);", alter)
	case p.Generated && slices.ContainsFunc(t.attributes, func(a attribute) bool { return a.Generated && !a.Dropped }):
		return problem.New("publication %q sends the generated columns of %s", name, t.name()).
			Remedy("%s SET (publish_generated_columns = none);", alter)
	}
	return nil
}

func (s *source) missingPublication() error {
	return problem.New("publication %q does not exist", s.publication).
		Remedy("CREATE PUBLICATION %s FOR TABLE ... WITH (publish_via_partition_root = true);", client.Identifier(s.publication))
}

// only names the table without the children that inherit from it.
func (r *relation) only() string {
	if r.partitioned() {
		return r.SQL
	}
	return "ONLY " + r.SQL
}

// Capture makes both publications even while one is empty: a slot can never
// decode WAL that is older than a publication that it is asked for.
func (s *source) Capture(ctx context.Context, selections []engine.Selection) error {
	if !s.ownPublications {
		return nil
	}
	return s.withConn(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		c, err := s.loadSelected(ctx, conn, selections)
		if err != nil {
			return err
		}
		wanted := map[string][]*table{}
		for _, selection := range selections {
			// A table may have lost its key since the engine looked.
			if d, name := s.describe(c, selection), s.publicationFor(selection); d.Problem == nil {
				wanted[name] = append(wanted[name], d.table)
			}
		}
		// Tables leave before any joins, since one that has lost its key refuses
		// updates for as long as it stays.
		var mends, joins []string
		for _, name := range s.publications() {
			statements, add, err := s.repairs(ctx, conn, c, name, wanted[name])
			if err != nil {
				return err
			}
			mends, joins = append(mends, statements...), append(joins, add...)
		}
		err = transact(ctx, conn, mends...)
		if err == nil {
			err = s.join(ctx, conn, joins)
		}
		if err != nil {
			return fmt.Errorf("publish tables: %w", err)
		}
		return nil
	})
}

// join publishes those of the tables that nobody holds a lock against, as
// CREATE INDEX CONCURRENTLY does. The others cannot be copied yet.
func (s *source) join(ctx context.Context, conn *pgx.Conn, joins []string) error {
	if err := transact(ctx, conn, joins...); client.State(err) != client.LockNotAvailable {
		return err
	}
	for _, join := range joins {
		if err := transact(ctx, conn, "SET LOCAL lock_timeout = 100", join); err != nil && client.State(err) != client.LockNotAvailable {
			return err
		}
	}
	return nil
}

func (s *source) checkPublished(t *table, selection engine.Selection) error {
	if _, published := t.published[s.publicationFor(selection)]; !published {
		return fmt.Errorf("%s could not be published yet, as happens while another session has it locked", t.name())
	}
	return nil
}

// transact runs statements in one query, which is one transaction.
func transact(ctx context.Context, conn *pgx.Conn, statements ...string) error {
	if len(statements) == 0 {
		return nil
	}
	return conn.PgConn().Exec(ctx, "SET LOCAL synchronous_commit = local; "+strings.Join(statements, "; ")).Close()
}

// repairs returns the statements that make a publication of ours hold exactly
// the wanted tables: those that add one apart. They leave alone each entry that is right.
func (s *source) repairs(ctx context.Context, conn *pgx.Conn, c *catalog, name string, wanted []*table) (statements, add []string, err error) {
	quoted, operations := client.Identifier(name), operationsFor(name == s.insertPublication)
	options := fmt.Sprintf("publish = '%s', publish_via_partition_root = true", operations)
	switch p, exists := c.publications[name]; {
	case !exists:
		statements = append(statements, fmt.Sprintf("CREATE PUBLICATION %s WITH (%s)", quoted, options))
	case p.AllTables:
		return nil, nil, problem.New("publication %q is for all tables, so Penstock did not make it", name).
			Remedy("name it in source.publication, or: DROP PUBLICATION %s;", quoted)
	case p.Generated:
		options += ", publish_generated_columns = none"
		fallthrough
	case p.Operations != operations || !p.ViaRoot:
		statements = append(statements, fmt.Sprintf("ALTER PUBLICATION %s SET (%s)", quoted, options))
	}
	keep := []uint32{}
	for _, t := range wanted {
		if member, ok := t.published[name]; ok && !member.Partial {
			keep = append(keep, t.OID)
		} else {
			add = append(add, fmt.Sprintf("ALTER PUBLICATION %s ADD TABLE %s", quoted, t.only()))
		}
	}
	var drop []string
	err = conn.QueryRow(ctx, `
		SELECT array_agg('ONLY ' || prrelid::regclass) FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
		WHERE pubname = $1 AND prrelid <> ALL ($2)`, name, keep).Scan(&drop)
	if len(drop) > 0 {
		statements = append(statements, fmt.Sprintf("ALTER PUBLICATION %s DROP TABLE %s", quoted, strings.Join(drop, ", ")))
	}
	return statements, add, err
}
