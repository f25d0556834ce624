package enginetest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// FindPostgres returns the folder that holds PostgreSQL's programs.
func FindPostgres() (string, error) {
	if bin := os.Getenv("PENSTOCK_TEST_POSTGRES"); bin != "" {
		found, err := serverFolder(bin)
		if err != nil {
			return "", fmt.Errorf("PENSTOCK_TEST_POSTGRES must name the folder of PostgreSQL's programs: %w", err)
		}
		return found, nil
	}
	candidates := []string{toolPath("postgres", "bin")}
	if output, err := exec.Command("pg_config", "--bindir").Output(); err == nil {
		candidates = append(candidates, strings.TrimSpace(string(output)))
	}
	candidates = append(candidates, filepath.SplitList(os.Getenv("PATH"))...)
	for _, pattern := range []string{
		"/usr/lib/postgresql/1[4-9]/bin",
		"/usr/pgsql-1[4-9]/bin",
		"/opt/homebrew/opt/postgresql@1[4-9]/bin",
		"/usr/local/opt/postgresql@1[4-9]/bin",
		"/home/linuxbrew/.linuxbrew/opt/postgresql@1[4-9]/bin",
	} {
		matches, _ := filepath.Glob(pattern) // It fails only on a bad pattern.
		slices.Reverse(matches)              // Newest first.
		candidates = append(candidates, matches...)
	}
	for _, bin := range candidates {
		if found, err := serverFolder(bin); err == nil {
			return found, nil
		}
	}
	return "", errors.New("found no PostgreSQL server: `make test` installs one, or set PENSTOCK_TEST_POSTGRES to the folder of its programs")
}

// serverFolder follows links from bin to the installation itself, which the
// server's user may be able to reach when it cannot reach bin.
func serverFolder(bin string) (string, error) {
	server, err := filepath.EvalSymlinks(filepath.Join(bin, "postgres"))
	if err != nil {
		return "", err
	}
	return filepath.Abs(filepath.Dir(server))
}

// startDir is taken before any test can change directory.
var startDir, _ = os.Getwd()

// toolPath returns a path under .tools, where the Makefile installs programs.
func toolPath(elements ...string) string {
	dir := startDir
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return filepath.Join(dir, ".tools", filepath.Join(elements...))
}

// unprivilegedUser returns who runs servers in place of root, which PostgreSQL
// refuses. It returns nil for any other user.
func unprivilegedUser() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return nil, fmt.Errorf("PostgreSQL does not run as root: %w", err)
	}
	uid, uidErr := strconv.Atoi(nobody.Uid)
	gid, gidErr := strconv.Atoi(nobody.Gid)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
}
