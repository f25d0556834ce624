package postgres

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"penstock/engine/problem"
)

// The SQLSTATEs that callers tell apart.
const (
	InsufficientPrivilege = "42501"
	UndefinedObject       = "42704"
	UndefinedFunction     = "42883"
	LockNotAvailable      = "55P03"
	ObjectInUse           = "55006"
	invalidParameterValue = "22023"
)

// remedies holds the SQLSTATEs that do not pass by themselves.
var remedies = map[string]string{
	"28P01":               "correct the password in the URL, PGPASSWORD or ~/.pgpass",
	"28000":               "check the user's name, that it has LOGIN, and that pg_hba.conf lets it in from this machine with this sslmode",
	"3D000":               "correct the database's name in the URL",
	InsufficientPrivilege: "penstock check, which prints the grants that are missing",
	"53400":               "drop a replication slot that nobody uses, or raise max_replication_slots and restart PostgreSQL",
	"22P05":               "correct the value that has no UTF-8 form, then: penstock table resync --all",
}

// State returns the SQLSTATE of the server's error within err, if there is one.
func State(err error) string {
	if server, ok := errors.AsType[*pgconn.PgError](err); ok {
		return server.Code
	}
	return ""
}

// Explain makes a problem of an error that needs a person, and puts a failure
// to connect on one line. It returns other errors, and nil, as they are.
func Explain(err error) error {
	if known, ok := errors.AsType[*problem.Error](err); ok {
		if _, connecting := errors.AsType[*pgconn.ConnectError](err); connecting {
			return known
		}
		return err
	}
	server, _ := errors.AsType[*pgconn.PgError](err)
	if server != nil && remedies[server.Code] != "" {
		return problem.New("%w", restated{server.Message, err}).Remedy("%s", remedies[server.Code])
	}
	connecting, ok := errors.AsType[*pgconn.ConnectError](err)
	if !ok {
		return err
	}
	switch State(err) {
	case "":
	case UndefinedObject, invalidParameterValue:
		return problem.Usage("%w", restated{server.Message, err}).Remedy("correct or remove that option in the URL")
	default:
		return restated{"cannot connect: " + server.Message, err}
	}
	// There is a line for each address and for each sslmode that was tried.
	attempts := strings.Split(connecting.Unwrap().Error(), "\n")
	err = restated{fmt.Sprintf("cannot connect to %s", attempts[len(attempts)-1]), err}
	if untrusted(err) {
		return problem.New("%w", err).Remedy("set sslrootcert to the file of the server's certificate authority, and use a host name that is in its certificate")
	}
	return err
}

func untrusted(err error) bool {
	_, verifying := errors.AsType[*tls.CertificateVerificationError](err)
	_, unknown := errors.AsType[x509.UnknownAuthorityError](err)
	_, invalid := errors.AsType[x509.CertificateInvalidError](err)
	return verifying || unknown || invalid
}

// restated is an error in fewer words.
type restated struct {
	text  string
	cause error
}

func (e restated) Error() string { return e.text }
func (e restated) Unwrap() error { return e.cause }
