package postgres

import (
	"slices"

	"penstock/formats/change"
	"penstock/formats/pgoutput"
)

// candidate is a column that a Relation message may hold.
type candidate struct {
	number           int
	oldName, newName string // in the basis and in the catalog, where it is in them
	droppedBy        uint32 // a transaction; 0 while it lives
}

func (c candidate) named(name string) bool { return name == c.oldName || name == c.newName }

// kept reports whether the column was there before the message and still is.
func (c candidate) kept() bool { return c.oldName != "" && c.newName != "" }

// match gives each column of a Relation message its number, which the message
// lacks. The message lies in time between a basis and the live catalog, and was
// sent for the transaction xid.
//
// Numbers rise, and are never used again. So the message holds each column that
// both know, some that have been dropped since, and the first few of those that
// were added. Often the count leaves one choice. Otherwise the order of the
// transactions' IDs suggests one, which is believed only if the names bear it
// out, since transactions need not commit in that order.
func match(sent pgoutput.Relation, basis change.Schema, live *table, xid uint32) (numbers []int, sure bool) {
	all := candidates(sent.ID, basis, live)
	n := len(sent.Columns)
	without := func(drop func(candidate) bool) []candidate { return slices.DeleteFunc(slices.Clone(all), drop) }

	chosen, forced := all, true
	if kept := without(func(c candidate) bool { return !c.kept() }); len(kept) == n {
		chosen = kept
	} else if len(all) > n {
		chosen = without(func(c candidate) bool { return c.droppedBy != 0 && int32(c.droppedBy-xid) < 0 })
		forced = !slices.ContainsFunc(all, func(c candidate) bool { return c.newName == "" })
		if len(chosen) > n && slices.ContainsFunc(all, func(c candidate) bool { return c.droppedBy == xid }) {
			// The transaction itself dropped columns, before this message or after.
			chosen = slices.DeleteFunc(chosen, func(c candidate) bool {
				return c.droppedBy == xid && !slices.ContainsFunc(sent.Columns, func(s pgoutput.Column) bool { return c.named(s.Name) })
			})
		}
	}
	if len(chosen) < n || slices.ContainsFunc(chosen[n:], candidate.kept) {
		return guess(sent, all), false
	}
	for i, column := range sent.Columns {
		own := chosen[i].named(column.Name)
		others := slices.ContainsFunc(all, func(c candidate) bool { return c.number != chosen[i].number && c.named(column.Name) })
		contradicted := others && !own
		unsupported := !chosen[i].kept() && (others || !own && chosen[i].newName != "")
		if contradicted || !forced && unsupported {
			return guess(sent, all), false
		}
		numbers = append(numbers, chosen[i].number)
	}
	return numbers, true
}

// candidates returns the basis's columns and all that were added after them.
func candidates(oid uint32, basis change.Schema, live *table) (all []candidate) {
	last := 0
	if tableOf(basis) == oid {
		for _, column := range basis.Columns {
			if _, number := parseColumnID(column.ID); number > last {
				all, last = append(all, candidate{number: number, oldName: column.Name}), number
			}
		}
	}
	if live == nil {
		return all
	}
	for _, a := range live.attributes[min(last, len(live.attributes)):] {
		if !a.Generated {
			all = append(all, candidate{number: a.Number})
		}
	}
	for i := range all {
		if a := live.numbered(all[i].number); a != nil && a.Dropped {
			all[i].droppedBy = a.Written
		} else if a != nil {
			all[i].newName = a.Name
		}
	}
	return all
}

// guess numbers columns by their names, each differently. One that nothing is
// known of gets a number that no column has.
func guess(sent pgoutput.Relation, all []candidate) []int {
	numbers := make([]int, len(sent.Columns))
	for i, column := range sent.Columns {
		numbers[i] = -1 - i
		for _, c := range all {
			if c.named(column.Name) && !slices.Contains(numbers[:i], c.number) {
				numbers[i] = c.number
			}
		}
	}
	return numbers
}
