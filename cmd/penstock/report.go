package main

import (
	"cmp"
	"fmt"
	"io"

	"penstock/engine/console"
	"penstock/engine/problem"
)

// The exit codes.
const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2
)

const (
	nothingChanged = "Nothing was changed."
	// tryAgain is the next step for an error that names none, and so may pass.
	tryAgain = "the command again, once the cause has passed"
)

// unchanged marks the error of a step that changes nothing.
func unchanged(err error) error { return problem.WithState(err, nothingChanged) }

// report prints each of err's problems as its fact, the state of the data and
// the next step, and returns the exit code.
func report(w io.Writer, err error) int {
	code := exitDone
	for i, p := range console.Problems(err) {
		if i > 0 {
			fmt.Fprintln(w)
		}
		fmt.Fprintln(w, "error:", printable(p.Error()))
		if p.State != "" {
			fmt.Fprintln(w, printable(p.State))
		}
		fmt.Fprintln(w, "try:", printable(cmp.Or(p.Try, tryAgain)))
		code = max(code, exitFailed)
		if p.Usage {
			code = exitUsage
		}
	}
	return code
}
