package postgres

import (
	"cmp"
	"context"
	"crypto/tls"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"penstock/engine/problem"
)

var tlsVersions = map[string]uint16{
	"": 0, "TLSv1": tls.VersionTLS10, "TLSv1.1": tls.VersionTLS11, "TLSv1.2": tls.VersionTLS12, "TLSv1.3": tls.VersionTLS13,
}

// options are the URL's parameters that pgconn does not know. It would send
// libpq's to the server, which refuses them.
type options struct {
	params map[string]string
	err    error
}

func (o *options) take(name string) string {
	value := o.params[name]
	delete(o.params, name)
	return value
}

func (o *options) refuse(name string) {
	o.err = problem.Usage("the PostgreSQL URL's %s is not supported, or not with this value", name).Remedy("correct or remove %s", name)
}

func (o *options) number(name string) int {
	n, err := strconv.Atoi(cmp.Or(o.take(name), "0"))
	if err != nil {
		o.refuse(name)
	}
	return n
}

func (o *options) tlsVersion(name string) uint16 {
	version, known := tlsVersions[o.take(name)]
	if !known {
		o.refuse(name)
	}
	return version
}

// applyOptions applies the rest of libpq's options, and refuses those that ask
// for a protection that it cannot give.
func applyOptions(config *pgconn.Config) (*net.Dialer, error) {
	o := options{params: config.RuntimeParams}
	o.params["application_name"] = cmp.Or(o.take("application_name"), o.params["fallback_application_name"], "penstock")
	for _, name := range []string{"fallback_application_name", "replication", "sslcompression", "tcp_user_timeout", "gsslib", "gssdelegation"} {
		o.take(name)
	}
	for _, name := range []string{"sslcrl", "sslcrldir", "requirepeer"} {
		if o.take(name) != "" {
			o.refuse(name)
		}
	}
	if o.take("gssencmode") == "require" {
		o.refuse("gssencmode")
	}

	hosts := append([]*pgconn.FallbackConfig{{Host: config.Host, Port: config.Port, TLSConfig: config.TLSConfig}}, config.Fallbacks...)
	least, greatest := o.tlsVersion("ssl_min_protocol_version"), o.tlsVersion("ssl_max_protocol_version")
	for _, host := range hosts {
		if host.TLSConfig != nil {
			host.TLSConfig.MinVersion, host.TLSConfig.MaxVersion = least, greatest
		}
	}
	if o.take("load_balance_hosts") == "random" {
		// Turning the list at a host's first entry keeps each host's TLS and plain attempts in order.
		first := rand.IntN(len(hosts))
		for first > 0 && hosts[first-1].Host == hosts[first].Host && hosts[first-1].Port == hosts[first].Port {
			first--
		}
		config.Host, config.Port, config.TLSConfig = hosts[first].Host, hosts[first].Port, hosts[first].TLSConfig
		config.Fallbacks = slices.Concat(hosts[first+1:], hosts[:first])
	}
	if address := o.take("hostaddr"); address != "" {
		if net.ParseIP(address) == nil || strings.HasPrefix(config.Host, "/") {
			o.refuse("hostaddr") // it takes one address, beside a host name
		}
		config.LookupFunc = func(context.Context, string) ([]string, error) { return []string{address}, nil }
	}

	dialer := &net.Dialer{Timeout: config.ConnectTimeout, KeepAliveConfig: net.KeepAliveConfig{
		Enable:   o.take("keepalives") != "0",
		Idle:     time.Duration(o.number("keepalives_idle")) * time.Second,
		Interval: time.Duration(o.number("keepalives_interval")) * time.Second,
		Count:    o.number("keepalives_count"),
	}}
	if !dialer.KeepAliveConfig.Enable {
		dialer.KeepAlive = -1
	}
	return dialer, o.err
}
