package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strings"
)

// The baselines, which read the same data as Penstock and discard it.
const (
	copyBaseline   = "COPY"
	streamBaseline = "pg_recvlogical"
)

func (b *bench) discardCopy(ctx context.Context) error {
	return b.measure(copyBaseline, exec.CommandContext(ctx, b.Server.Program("psql"),
		"--no-psqlrc", "--dbname", b.URL, "--command", "COPY orders TO STDOUT (FORMAT binary)"))
}

func (b *bench) discardStream(ctx context.Context, slot, end string) error {
	options, err := streamOptions(b.Server.Log())
	if err != nil {
		return err
	}
	args := []string{"--dbname", b.URL, "--slot", slot, "--start", "--endpos", end, "--no-loop", "--file", os.DevNull, "--fsync-interval", "0"}
	for _, option := range options {
		args = append(args, "--option", option)
	}
	return b.measure(streamBaseline, exec.CommandContext(ctx, b.Server.Program("pg_recvlogical"), args...))
}

var (
	startCommand = regexp.MustCompile(`START_REPLICATION SLOT \S+ LOGICAL \S+ \((.*)\)`)
	startOption  = regexp.MustCompile(`"?(\w+)"? '((?:[^']|'')*)'`)
)

// streamOptions returns, as name=value, the plug-in's options for the first
// stream in a server's log. That one is Penstock's, with default settings.
func streamOptions(log string) ([]string, error) {
	command := startCommand.FindStringSubmatch(log)
	if command == nil {
		return nil, errors.New("the server's log does not show which options Penstock streams with")
	}
	var options []string
	for _, option := range startOption.FindAllStringSubmatch(command[1], -1) {
		options = append(options, option[1]+"="+strings.ReplaceAll(option[2], "''", "'"))
	}
	return options, nil
}
