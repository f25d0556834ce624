package main

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"penstock/engine"
	"penstock/engine/console"
	"penstock/engine/problem"
)

func tableCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "table",
		Short: "Stream, pause, stop or copy tables again",
		Long: `Changes the state of tables, whether or not the pipeline is running. Each command
takes names or patterns, such as orders, public.orders or 'sales.*'.`,
	}
	cmd.AddCommand(
		actionCommand(engine.Stream, "Resume paused tables, and copy stopped ones anew", "will stream"),
		actionCommand(engine.Pause, "Keep reading tables, and hold their changes on disk", "is paused"),
		actionCommand(engine.Stop, "Neither read nor write tables", "is stopped"),
		actionCommand(engine.Resync, "Copy tables again, and swap each copy in when it is whole", "will be copied again"),
	)
	return cmd
}

func actionCommand(action engine.Action, short, outcome string) *cobra.Command {
	var (
		flags pipelineFlags
		all   bool
	)
	cmd := &cobra.Command{
		Use:               string(action) + " TABLE...",
		Short:             short,
		ValidArgsFunction: flags.completeTables,
		RunE: func(cmd *cobra.Command, patterns []string) error {
			switch {
			case all && len(patterns) > 0:
				return misuse(cmd, "--all goes with no table names")
			case !all && len(patterns) == 0:
				return misuse(cmd, "no table was named").Remedy("%s TABLE, or '*.*' for every table", cmd.CommandPath())
			}
			dataDir, err := flags.locate()
			if err != nil {
				return err
			}
			changed, running, err := act(cmd.Context(), dataDir, warnings(cmd), action, patterns)
			for _, name := range changed {
				fmt.Fprintln(cmd.OutOrStdout(), oneLine(name), outcome)
			}
			switch {
			case err != nil && len(changed) == 0 && problem.Of(err).Usage:
				return unchanged(err)
			case err != nil:
				return err
			case len(changed) == 0:
				fmt.Fprintln(cmd.ErrOrStderr(), "The pipeline has no table to act on.")
			case !running:
				fmt.Fprintln(cmd.ErrOrStderr(), "The pipeline is not running, so this takes effect at the next run.")
			}
			return nil
		},
	}
	flags.addFileAndDataDir(cmd)
	if action == engine.Resync {
		cmd.Flags().BoolVar(&all, "all", false, "copy every table again; this also accepts a source that has changed")
	}
	return cmd
}

func act(ctx context.Context, dataDir string, log *slog.Logger, action engine.Action, patterns []string) (changed []string, running bool, err error) {
	err = reach(ctx, dataDir, log,
		func(client *console.Client) (err error) {
			running = true
			changed, err = client.Command(ctx, action, patterns)
			return err
		},
		func(e *engine.Engine) (err error) {
			running = false
			changed, err = e.Command(action, patterns)
			return err
		})
	return changed, running, err
}

// completeTables offers the pipeline's tables to the shell, or nothing if they
// cannot be had at once.
func (f *pipelineFlags) completeTables(cmd *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), time.Second)
	defer cancel()
	var names []string
	if dataDir, err := f.locate(); err == nil {
		status, _ := readStatus(ctx, dataDir, slog.New(slog.DiscardHandler))
		for _, table := range status.Tables {
			if strings.HasPrefix(table.Name, prefix) {
				names = append(names, oneLine(table.Name))
			}
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
