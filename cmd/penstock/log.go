package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
)

type logFlags struct {
	format  string
	verbose bool
}

func (f *logFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.format, "log-format", "", "write logs as `FORMAT`, text or json, and draw no progress bars")
	cmd.Flags().BoolVar(&f.verbose, "verbose", false, "log details too")
	_ = cmd.RegisterFlagCompletionFunc("log-format", // fails only if there is no such flag
		cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp))
}

// logger writes for a person on a terminal, and for a program elsewhere.
func (f *logFlags) logger(cmd *cobra.Command, screen *screen) (*slog.Logger, error) {
	level := slog.LevelInfo
	if f.verbose {
		level = slog.LevelDebug
	}
	screen.live = screen.live && f.format == ""
	switch {
	case screen.live:
		return slog.New(newProseHandler(screen, level, true)), nil
	case f.format == "" || f.format == "text":
		return slog.New(slog.NewTextHandler(screen, &slog.HandlerOptions{Level: level})), nil
	case f.format == "json":
		return slog.New(slog.NewJSONHandler(screen, &slog.HandlerOptions{Level: level})), nil
	default:
		return nil, misuse(cmd, "--log-format must be text or json, not %q", f.format)
	}
}

// warnings is the logger of a command whose result speaks for itself.
func warnings(cmd *cobra.Command) *slog.Logger {
	return slog.New(newProseHandler(cmd.ErrOrStderr(), slog.LevelWarn, false))
}

// proseHandler writes "12:00:00 warning: message  key=value". The embedded
// handler renders only the attributes.
type proseHandler struct {
	slog.Handler
	*proseOutput
}

type proseOutput struct {
	w     io.Writer
	clock bool

	mu         sync.Mutex
	attributes bytes.Buffer
}

func newProseHandler(w io.Writer, level slog.Level, clock bool) proseHandler {
	out := &proseOutput{w: w, clock: clock}
	onlyAttributes := func(groups []string, a slog.Attr) slog.Attr {
		if len(groups) == 0 && (a.Key == slog.TimeKey || a.Key == slog.LevelKey || a.Key == slog.MessageKey) {
			return slog.Attr{}
		}
		return a
	}
	return proseHandler{slog.NewTextHandler(&out.attributes, &slog.HandlerOptions{Level: level, ReplaceAttr: onlyAttributes}), out}
}

func (h proseHandler) Handle(ctx context.Context, record slog.Record) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.attributes.Reset()
	if err := h.Handler.Handle(ctx, record); err != nil {
		return err
	}
	line := printable(record.Message)
	switch {
	case record.Level >= slog.LevelError:
		line = "error: " + line
	case record.Level >= slog.LevelWarn:
		line = "warning: " + line
	}
	if h.clock {
		line = record.Time.Format(time.TimeOnly) + " " + line
	}
	_, err := fmt.Fprintln(h.w, strings.TrimSpace(line+"  "+h.attributes.String()))
	return err
}

func (h proseHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return proseHandler{h.Handler.WithAttrs(attrs), h.proseOutput}
}

func (h proseHandler) WithGroup(name string) slog.Handler {
	return proseHandler{h.Handler.WithGroup(name), h.proseOutput}
}
