package transform

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"penstock/engine/config"
	"penstock/formats/change"
)

var orders = keyed(
	column("id", change.Int64), column("customer_id", change.Int32), column("product_id", change.Int32),
	column("quantity", change.Int32), column("amount", change.Decimal), column("created_at", change.TimestampTZ),
	column("updated_at", change.TimestampTZ), column("is_paid", change.Bool), column("status", change.String),
	column("note", change.String), column("ref", change.UUID), column("attrs", change.JSON))

var order = change.Row{}.AppendInt64(1234567).AppendInt32(765432).AppendInt32(4321).AppendInt32(3).
	AppendDecimal(0, 1999).AppendInt64(1735689600e6).AppendInt64(1735689700e6).AppendBool(true).AppendString("shipped").
	AppendString("Please leave the parcel at the front desk and call on arrival, code 0cc175b9c0f1b6a831c399e269772661").
	AppendString("0123456789abcdef").AppendString(`{"gift": false, "coupon": 4821, "channel": "android"}`)

var workloads = map[string]config.Table{
	"trim":              {Trim: list{"status"}},
	"hash":              {Hash: list{"ref"}},
	"encrypt":           {Encrypt: list{"note"}},
	"trim+hash+encrypt": {Trim: list{"status"}, Hash: list{"ref"}, Encrypt: list{"note"}},
	"flatten":           {Flatten: config.Flatten{On: true}},
	"compress":          {Compress: list{"note"}},
}

func ordersPlan(t testing.TB, workload string) *Plan {
	plan, err := Rules{Table: workloads[workload], Keys: openKeys(t, "pepper")}.Compile(orders)
	require.NoError(t, err)
	return plan
}

func TestApplyDoesNotAllocate(t *testing.T) {
	for name := range workloads {
		plan := ordersPlan(t, name)
		require.Zero(t, testing.AllocsPerRun(100, func() {
			if _, err := plan.Apply(order, Event{}); err != nil {
				t.Fatal(err)
			}
		}), name)
	}
}

func BenchmarkApply(b *testing.B) {
	for _, name := range slices.Sorted(maps.Keys(workloads)) {
		b.Run(name, func(b *testing.B) {
			plan := ordersPlan(b, name)
			b.ReportAllocs()
			for b.Loop() {
				if _, err := plan.Apply(order, Event{}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
