package config

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"penstock/engine/problem"
	"penstock/formats/change"
)

func name(schema, table string) change.TableName {
	return change.TableName{Schema: schema, Table: table}
}

func TestMatch(t *testing.T) {
	for _, c := range []struct {
		pattern string
		name    change.TableName
		want    bool
	}{
		{"orders", name("public", "orders"), true},
		{"orders", name("sales", "orders"), false},
		{"orders", name("public", "Orders"), false},
		{"*", name("sales", "orders"), false},
		{"*.*", name("sales", "orders"), true},
		{"sales.*", name("sales_eu", "orders"), false},
		{"sales.*", name("sales", "a/b.c"), true},
		{"log_202?", name("public", "log_2026"), true},
		{"a[1]", name("public", "a[1]"), true},
		{"a.b.c", name("a.b", "c"), true},
		{"a.b.c", name("a", "b.c"), true},
		{`"a.b"`, name("public", "a.b"), true},
		{`"a.b".c`, name("a", "b.c"), false},
		{`public."a*"`, name("public", "ab"), false},
		{`"Sales".*`, name("Sales", "x"), true},
		{`"say ""hi"""`, name("public", `say "hi"`), true},
	} {
		assert.Equal(t, c.want, Match(c.pattern, c.name, "public"), "%s against %#v", c.pattern, c.name)
	}
}

func TestWildcardsAgreeWithRegularExpressions(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		glob := rapid.StringMatching(`[aé*?]{1,6}`).Draw(t, "glob")
		table := rapid.StringMatching(`[aé*]{1,6}`).Draw(t, "table")
		expression := regexp.MustCompile("^" + strings.NewReplacer("*", ".*", "?", ".").Replace(glob) + "$")
		require.Equal(t, expression.MatchString(table), Match(glob, name("s", table), "s"))
	})
}

func TestSelect(t *testing.T) {
	all := []change.TableName{
		name("sales", "b"), name("sales", "a"), name("public", "Users"), name("public", "orders"),
		name("x.y", "z"), name("x", "y.z"),
	}
	// A chosen table shows as NAME<-ENTRY, with ! if it is named.
	for text, want := range map[string]string{
		"exclude_tables: [x*.*, orders]":                      "public.Users<- sales.a<- sales.b<-",
		"tables: [sales.*, '*.a', sales.b]":                   "sales.a<-sales.* sales.b<-sales.b!",
		"tables: [sales.b, '*.a', sales.*]":                   "sales.a<-*.a sales.b<-sales.b!",
		"tables: [orders, gone]":                              "public.gone<-gone! public.orders<-orders!",
		"tables: [Users, users]":                              "public.Users<-Users! public.users<-users!",
		"tables: [nothing.*]":                                 "",
		`tables: ['"x.y".z']`:                                 `x.y.z<-"x.y".z!`,
		"tables: [users]":                                     "the source has no table public.users, but it has public.Users; try: write public.Users: letter case matters",
		"exclude_tables: [USERS]":                             "the source has no table public.USERS, but it has public.Users; try: write public.Users: letter case matters",
		"tables: [orders, public.orders]":                     "orders and public.orders are the same table; try: list it once",
		"tables: [x.y.z]":                                     `x.y.z could be either of two tables; try: write x."y.z" or "x.y".z`,
		"tables: [sales.a, sales.b]\nexclude_tables: ['*.a']": "sales.b<-sales.b!",
	} {
		selected, err := mustParse(t, urls+text).Select(all, "public")
		var got []string
		for _, s := range selected {
			got = append(got, fmt.Sprint(s.Name, "<-", s.Table.Name, map[bool]string{true: "!"}[s.Named]))
		}
		if err != nil {
			got = append(got, problem.Line(problems(t, err)[0]))
		}
		assert.Equal(t, want, strings.Join(got, " "), text)
	}
}
