package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"penstock/engine"
	"penstock/engine/console"
	"penstock/engine/problem"
)

func flushCommand() *cobra.Command {
	var flags pipelineFlags
	cmd := &cobra.Command{
		Use:   "flush",
		Short: "Make a running pipeline deliver now, and wait for it",
		Long: `Makes a running pipeline deliver all that the source has committed, and waits
for it. Paused tables keep holding their changes.`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			dataDir, err := flags.locate()
			if err != nil {
				return err
			}
			err = reach(cmd.Context(), dataDir, warnings(cmd),
				func(client *console.Client) error {
					return problem.WithState(client.Flush(cmd.Context()), "What was not delivered is still held.")
				},
				func(*engine.Engine) error {
					return unchanged(problem.New("no pipeline is running in %s", dataDir).
						Remedy("penstock run --once, which delivers all that the source has committed"))
				})
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), "Flushed.")
			}
			return err
		},
	}
	flags.addFileAndDataDir(cmd)
	return cmd
}
