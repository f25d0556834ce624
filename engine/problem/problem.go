// Package problem is the error that a person has to act on. Any other error
// is taken to be one that may pass, and the engine tries again.
package problem

import (
	"errors"
	"fmt"
)

// Error gives a fact, the state of the data, and the next step.
type Error struct {
	Fact error
	// State says what became of the data. Whoever knows it sets it, which is
	// usually the engine and seldom the code that met the fact.
	State string
	// Try is the next step: a command, a statement or a setting.
	Try string
	// Usage marks a mistake in the command line or the config.
	Usage bool
}

// New states a fact, formatted as by fmt.Errorf.
func New(format string, args ...any) *Error {
	return &Error{Fact: fmt.Errorf(format, args...)}
}

// Usage states a mistake in the command line or the config.
func Usage(format string, args ...any) *Error {
	return &Error{Fact: fmt.Errorf(format, args...), Usage: true}
}

// Remedy sets the next step.
func (e *Error) Remedy(format string, args ...any) *Error {
	e.Try = fmt.Sprintf(format, args...)
	return e
}

// Error is the fact alone, so that wrapping it reads well.
func (e *Error) Error() string { return e.Fact.Error() }

func (e *Error) Unwrap() error { return e.Fact }

// Is reports whether err needs a person.
func Is(err error) bool {
	_, ok := errors.AsType[*Error](err)
	return ok
}

// Of describes any error as a problem: all of err is the fact, and the rest
// comes from the problem that it wraps, if any.
func Of(err error) *Error {
	described := Error{}
	if inner, ok := errors.AsType[*Error](err); ok {
		described = *inner
	}
	described.Fact = err
	return &described
}

// WithState gives err the state of the data, unless it has one.
func WithState(err error, state string) error {
	if err == nil {
		return nil
	}
	described := Of(err)
	if described.State == "" {
		described.State = state
	}
	return described
}

// Line renders the fact and the next step on one line, for a log or a status.
func Line(err error) string {
	if try := Of(err).Try; try != "" {
		return err.Error() + "; try: " + try
	}
	return err.Error()
}
