package transform

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"penstock/engine/config"
	"penstock/engine/problem"
	"penstock/formats/change"
)

// testKey is the bytes 0 to 31.
const testKey = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8="

type list = []string

func column(name string, kind change.Kind) change.Column {
	return change.Column{ID: "#" + name, Name: name, Type: change.Type{Kind: kind}}
}

// keyed returns a schema whose first column is its key.
func keyed(columns ...change.Column) change.Schema {
	return change.Schema{Columns: columns, Key: []int{0}}
}

var people = keyed(column("id", change.Int64), column("name", change.String), column("email", change.String),
	column("age", change.Int32), column("doc", change.JSON))

func person() change.Row {
	return change.Row{}.AppendInt64(42).AppendString("\u00a0 Ada L\t\n").AppendString("ada@example.com").
		AppendInt32(36).AppendString(`{"a": 1}`)
}

func openKeys(t testing.TB, salt string) *Keys {
	keys, err := OpenKeys(t.Context(), config.Hashing{Salt: salt}, config.Encryption{Key: testKey}, ExistingKey)
	require.NoError(t, err)
	return keys
}

func compile(t testing.TB, table config.Table, source change.Schema) *Plan {
	plan, err := Rules{Table: table, Keys: openKeys(t, "")}.Compile(source)
	require.NoError(t, err)
	return plan
}

func sha(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

// show applies the plan and renders each cell that is not NULL as "name kind
// text". It shows an encrypted value as "encrypted(text)".
func show(t testing.TB, plan *Plan, row change.Row) (cells list) {
	out, err := plan.Apply(row, Event{})
	require.NoError(t, err)
	for _, column := range plan.Schema().Columns {
		var cell change.Cell
		switch cell, out = out.Next(); cell.State {
		case change.Null:
		case change.Unchanged:
			cells = append(cells, column.Name+" unchanged")
		case change.Misfit:
			cells = append(cells, column.Name+" misfit")
		case change.Value:
			text := change.AppendText(nil, column.Type, cell.Bytes)
			if plain, err := plan.protector.keys.Decrypt(text); err == nil {
				text = fmt.Appendf(nil, "encrypted(%s)", plain)
			}
			cells = append(cells, fmt.Sprintf("%s %s %s", column.Name, column.Type, text))
		}
	}
	require.Empty(t, out, "the row is longer than its schema")
	return cells
}

func TestNoRulesReturnTheRowItself(t *testing.T) {
	plan, err := Rules{}.Compile(people)
	require.NoError(t, err)
	row := person()
	out, err := plan.Apply(row, Event{})
	require.NoError(t, err)
	require.Same(t, &row[0], &out[0])
	require.True(t, people.Equal(plan.Schema()))
	require.True(t, plan.KeyIsSources())
}

func TestRules(t *testing.T) {
	id := "id int64 42"
	for name, test := range map[string]struct {
		table config.Table
		want  list
	}{
		"include": {config.Table{Include: list{"age", "id"}}, list{id, "age int32 36"}},
		"exclude": {config.Table{Exclude: list{"name", "email", "doc"}}, list{id, "age int32 36"}},
		"both":    {config.Table{Include: list{"id", "age"}, Exclude: list{"age"}}, list{id}},
		"trim":    {config.Table{Include: list{"id", "name"}, Trim: list{"name"}}, list{id, "name string Ada L"}},
		"trim, then hash": {
			config.Table{Include: list{"id", "name"}, Trim: list{"name"}, Hash: list{"id", "name"}},
			list{"id string " + sha("42"), "name string " + sha("Ada L")},
		},
		"trim, then encrypt": {
			config.Table{Exclude: list{"email"}, Trim: list{"name"}, Encrypt: list{"name", "age", "doc"}, Compress: list{"doc"}},
			list{id, "name string encrypted(Ada L)", "age string encrypted(36)", `doc string encrypted({"a": 1})`},
		},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, test.want, show(t, compile(t, test.table, people), person()))
		})
	}
}

func TestCellsWithoutValuesKeepTheirState(t *testing.T) {
	email := list{"email"}
	for _, table := range []config.Table{{Trim: email}, {Hash: email}, {Encrypt: email}, {Compress: email}, {Exclude: email}} {
		plan := compile(t, table, people)
		for _, cell := range []change.Cell{{}, {State: change.Unchanged}, {State: change.Misfit, Bytes: []byte("why")}} {
			start := change.Row{}.AppendInt64(1).AppendUnchanged()
			out, err := plan.Apply(start.Append(cell).AppendInt32(2).AppendNull(), Event{})
			require.NoError(t, err)
			if table.Exclude == nil {
				start = start.Append(cell)
			}
			require.Equal(t, start.AppendInt32(2).AppendNull(), out)
		}
	}
}

func TestOnlyProtectionChangesAColumnsRule(t *testing.T) {
	table := config.Table{Trim: list{"name"}, Compress: list{"name"}, Hash: list{"email"}, Encrypt: list{"age"}}
	plan, err := Rules{Table: table, Keys: openKeys(t, "pepper")}.Compile(people)
	require.NoError(t, err)
	columns := plan.Schema().Columns
	require.True(t, columns[1].Compressed && columns[1].Holds(people.Columns[1]) && people.Columns[1].Holds(columns[1]))
	require.Equal(t, "hash:d6f6aa909179", columns[2].Rule)
	require.Equal(t, "encrypt", columns[3].Rule)
}

// The digests come from Python's hashlib and hmac.
func TestHashVectors(t *testing.T) {
	var row change.Row
	unsalted, salted := openKeys(t, ""), openKeys(t, "pepper")
	for _, test := range []struct {
		of            change.Type
		row           change.Row
		plain, salted string
	}{
		{change.Type{Kind: change.String}, row.AppendString("ada@example.com"),
			"b5fc85e55755f9e0d030a10ab4429b6b2944855f9a0d60077fe832becbc41d72", "73c43507a0192e95887a051ea55e31d1744e34bf152ba65977f3e52fd1f683a5"},
		{change.Type{Kind: change.String}, row.AppendString(""),
			"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855", "83be6d3a18e430703da8ce9e3f44ed8b20f835c7535e1343b191332cbaef9192"},
		{change.Type{Kind: change.Int16}, row.AppendInt16(42),
			"73475cb40a568e8da8a045ced110137e159f890ac4da883b6b17dc651b3a8049", "05072a49e7c724c2ac3638d3a54eb8848d39fb952094ee45037176152e15d416"},
		{change.Type{Kind: change.Decimal, Precision: 9, Scale: 3}, row.AppendDecimal(0, 12500),
			"b902cc4550838229a710bfec4c38cbc7eb11082367a409df9135e7f007a96bda", "c302d2479a01409a71ce34376bdcf18c7379ce407c202a196ea6768c26d39c8a"},
		{change.Type{Kind: change.Float64}, row.AppendInt64(int64(math.Float64bits(12.5))),
			"b902cc4550838229a710bfec4c38cbc7eb11082367a409df9135e7f007a96bda", "c302d2479a01409a71ce34376bdcf18c7379ce407c202a196ea6768c26d39c8a"},
		{change.Type{Kind: change.TimestampTZ}, row.AppendInt64(time.Date(2025, 1, 2, 3, 4, 5, 5e8, time.UTC).UnixMicro()),
			"8afed72ffc0074421e2ea02ba5d2679498ce8d77913cf71fe05b42bd4a5c2205", "6d6b1205c65c8917e78a401109f4cfc3fe760124a19e75ce4ef197f06bcb8f2a"},
		{change.Type{Kind: change.String, List: true}, row.AppendValue(row.AppendString("a").AppendNull()),
			"1c25c1fb695f0026694effb26735dccc6b8f71743d508bc540e8afd75e74693e", "95f61cf57eca72ae69ce0422736f207eb9b89a00929664d957fc84b2711ab517"},
	} {
		for keys, want := range map[*Keys]string{unsalted: test.plain, salted: test.salted} {
			plan, err := Rules{Table: config.Table{Hash: list{"v"}}, Keys: keys}.
				Compile(change.Schema{Columns: []change.Column{{Name: "v", Type: test.of}}})
			require.NoError(t, err)
			for range 2 {
				require.Equal(t, list{"v string " + want}, show(t, plan, test.row), test.of)
			}
		}
	}
}

// The ciphertext comes from Python's cryptography, with a nonce of the bytes 100 to 111.
func TestEncryptionVector(t *testing.T) {
	p := newProtector(openKeys(t, ""))
	p.nonces = nonces{nonce: [nonceBytes]byte([]byte("defghijklmnn")), used: 1}
	require.Equal(t, "ZGVmZ2hpamtsbW5vD2kd2rp2M7IeIzuJdlGU1AuDeeOlI5CvLADX+w==",
		string(p.protect(encrypted, change.Type{Kind: change.String}, []byte("Grüße, Ada"))))
}

func TestNoncesNeverRepeat(t *testing.T) {
	const values = 2*math.MaxUint16 + 10
	seen := map[string]bool{}
	for range 2 {
		plan := compile(t, config.Table{Encrypt: list{"email"}}, people)
		for range values {
			out, _ := plan.Apply(person(), Event{})
			seen[string(out.Cell(2).Bytes[:base64.StdEncoding.EncodedLen(nonceBytes)])] = true
		}
	}
	require.Equal(t, 2*values, len(seen))
}

func TestKeys(t *testing.T) {
	source := people
	source.Key = []int{3, 2}
	oldImage := change.Row{}.AppendUnchanged().AppendUnchanged().AppendString("ada@example.com").AppendInt32(36)
	for _, hash := range []list{nil, {"doc"}, {"email"}, {"email", "age"}} {
		plan := compile(t, config.Table{Exclude: list{"name"}, Hash: hash}, source)
		require.Equal(t, []int{2, 1}, plan.Schema().Key)
		require.Equal(t, hash == nil || hash[0] == "doc", plan.KeyIsSources())

		out, err := plan.Apply(person(), Event{})
		require.NoError(t, err)
		got, err := plan.AppendKey(change.Key("prefix"), oldImage)
		require.NoError(t, err)
		want, err := plan.Schema().AppendKey(change.Key("prefix"), out)
		require.NoError(t, err)
		require.Equal(t, want, got)

		_, err = plan.AppendKey(nil, oldImage[:2])
		require.EqualError(t, err, `key column "age" has no value`)
	}
}

func TestSystemColumns(t *testing.T) {
	rules := Rules{
		Table:  config.Table{SoftDelete: true, Include: list{"id", "name"}},
		System: config.SystemColumns{Prefix: "__artie_", Operation: true, UpdatedAt: true, DBUpdatedAt: true},
	}
	plan, err := rules.Compile(people)
	require.NoError(t, err)
	require.Equal(t, []change.Column{
		{ID: OperationID, Name: "__artie_operation", Type: change.Type{Kind: change.String}},
		{ID: UpdatedAtID, Name: "__artie_updated_at", Type: change.Type{Kind: change.TimestampTZ}},
		{ID: DBUpdatedAtID, Name: "__artie_db_updated_at", Type: change.Type{Kind: change.TimestampTZ}},
		{ID: DeleteID, Name: "__artie_delete", Type: change.Type{Kind: change.Bool}},
	}, plan.Schema().Columns[2:])

	id := func() change.Row { return change.Row{}.AppendInt64(1) }
	out, err := plan.Apply(id(), Event{Op: change.Copied, Read: 5})
	require.NoError(t, err)
	require.Equal(t, id().AppendNull().AppendString("r").AppendInt64(5).AppendNull().AppendBool(false), out)
	out, err = plan.Apply(id().AppendUnchanged(), Event{Op: change.Delete, Read: 7, Committed: 6})
	require.NoError(t, err)
	require.Equal(t, id().AppendUnchanged().AppendString("d").AppendInt64(7).AppendInt64(6).AppendBool(true), out)

	rules.Table.Include = nil
	_, err = rules.Compile(keyed(column("id", change.Int64), column("__ARTIE_delete", change.Bool)))
	require.ErrorContains(t, err, `"__ARTIE_delete" has the name of the system column`)
}

func TestRefusals(t *testing.T) {
	flat, shallow := config.Flatten{On: true}, config.Flatten{On: true, MaxDepth: 1}
	for want, table := range map[string]config.Table{
		`hash: the table has no column "Email"; try: write "email"`:                  {Hash: list{"Email"}},
		`exclude: the table has no column "mail"; try: name one of its columns: id,`: {Exclude: list{"mail"}},
		`include: the table has no column "x"`:                                       {Include: list{"id", "x"}},
		`hash: the table has no column "Doc__a"; try: write "doc__a"`:                {Flatten: flat, Hash: list{"Doc__a"}},
		`hash: the table has no column "doc__a"; try: name all of "doc", or flatten`: {Hash: list{"doc__a"}},
		`hash: the table has no column "name__a"`:                                    {Flatten: flat, Hash: list{"name__a"}},
		`hash: the table has no column "doc_a"`:                                      {Flatten: flat, Hash: list{"doc_a"}},
		`"doc__a__b" lies 2 levels deep`:                                             {Flatten: shallow, Exclude: list{"doc__a__b"}},
		`encrypt: "id" is a key`:                                                     {Encrypt: list{"id"}},
		`exclude: "id" is a key`:                                                     {Exclude: list{"id"}},
		`trim: "id" is a key`:                                                        {Trim: list{"id"}},
		`compress: "id" is a key`:                                                    {Compress: list{"id"}},
		`include leaves out the key column "id"`:                                     {Include: list{"name"}},
		`trim: column "age" holds int32`:                                             {Trim: list{"age"}},
		`compress: column "age" holds int32`:                                         {Compress: list{"age"}},
		`trim: column "name" is left out`:                                            {Exclude: list{"name"}, Trim: list{"name"}},
		`trim: column "doc__a__b" is left out`:                                       {Flatten: flat, Exclude: list{"doc__a"}, Trim: list{"doc__a__b"}},
		`hash: column "doc" is left out`:                                             {Flatten: flat, Include: list{"id"}, Hash: list{"doc"}},
		`both hash and encrypt cover "name"`:                                         {Hash: list{"name"}, Encrypt: list{"name"}},
		`both hash and encrypt cover "doc__a"`:                                       {Flatten: flat, Hash: list{"doc"}, Encrypt: list{"doc__a"}},
	} {
		_, err := Rules{Table: table, Keys: openKeys(t, "")}.Compile(people)
		require.Error(t, err, want)
		require.Contains(t, problem.Line(err), want)
		require.True(t, problem.Of(err).Usage && problem.Of(err).Try != "", want)
	}
	_, err := Rules{Table: config.Table{Hash: list{"name"}}}.Compile(people)
	require.ErrorContains(t, err, "salt was not loaded")
	_, err = Rules{Table: config.Table{Encrypt: list{"name"}}, Keys: &Keys{}}.Compile(people)
	require.ErrorContains(t, err, "no key was loaded")
}

func TestCompressedValuesArriveUnchanged(t *testing.T) {
	source := keyed(column("id", change.Int64), column("packed", change.Bytes), column("plain", change.Bytes))
	plan := compile(t, config.Table{Compress: list{"packed"}}, source)
	require.True(t, Compressed(plan.Schema()))
	require.False(t, Compressed(source))
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.SampledFrom(list{"", compressedMagic}).Draw(t, "start") +
			strings.Repeat(string(rapid.SliceOf(rapid.Byte()).Draw(t, "part")), rapid.IntRange(0, 50).Draw(t, "times"))
		row := change.Row{}.AppendInt64(1).AppendString(value).AppendString(value)
		out, err := plan.Apply(row, Event{})
		require.NoError(t, err)
		expanded, err := Expand(change.Row("prefix"), plan.Schema(), out)
		require.NoError(t, err)
		require.Equal(t, "prefix"+string(row), string(expanded))
	})

	row := change.Row{}.AppendInt64(1).AppendString(strings.Repeat("again ", 1000))
	out, err := plan.Apply(row, Event{})
	require.NoError(t, err)
	require.Less(t, len(out), 100)
	expanded, err := Expand(nil, plan.Schema(), row)
	require.NoError(t, err)
	require.Equal(t, row, expanded, "a value from before the rule passes through")
	_, err = Expand(nil, plan.Schema(), change.Row{}.AppendInt64(1).AppendString(compressedMagic+"\x09x"))
	require.ErrorContains(t, err, `expanding column "packed"`)
}
