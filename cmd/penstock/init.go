package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"penstock/engine"
	"penstock/engine/config"
	"penstock/engine/problem"
	"penstock/formats/change"
)

func initCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "init SOURCE_URL DESTINATION_URL",
		Short: "Write a " + config.DefaultFile + " that lists the source's tables",
		Long: `Writes a commented ` + config.DefaultFile + ` in this folder. It never overwrites one, and
puts no secret in it: a URL with a password becomes a ${VARIABLE}.`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 2 {
				return misuse(cmd, "init takes two URLs, and got %s", count(len(args), "argument")).
					Remedy("penstock init SOURCE_URL DESTINATION_URL")
			}
			return unchanged(writeConfig(cmd, args[0], args[1]))
		},
	}
}

func writeConfig(cmd *cobra.Command, sourceURL, destinationURL string) error {
	if _, err := os.Lstat(config.DefaultFile); err == nil {
		return problem.Usage("%s already exists", config.DefaultFile).Remedy("edit it, move it away, or run init in another folder")
	}
	cfg, err := config.New(sourceURL, destinationURL, nil, "")
	if err != nil {
		return err
	}
	opts, err := connectors(cfg, warnings(cmd))
	if err != nil {
		return err
	}
	defer opts.Sink.Close()
	source, err := opts.NewSource(cfg.Name)
	if err != nil {
		return err
	}
	defer source.Close()
	tables, err := listTables(cmd.Context(), source)
	if err != nil {
		return err
	}
	text, variables, err := cfg.Template(sourceURL, destinationURL, tables)
	if err != nil {
		return err
	}
	if err := createFile(config.DefaultFile, text); err != nil {
		return problem.New("cannot write the config: %w", err).Remedy("run init in a folder that this user may write to")
	}

	out := cmd.OutOrStdout()
	unusable := slices.DeleteFunc(slices.Clone(tables), func(t config.Listing) bool { return t.Unusable == "" })
	fmt.Fprintf(out, "Wrote %s with %s.\n", config.DefaultFile, count(len(tables)-len(unusable), "table"))
	for _, table := range unusable {
		fmt.Fprintln(out, "Commented out:", oneLine(table.Unusable))
	}
	for _, variable := range variables {
		fmt.Fprintf(out, "A URL holds a secret, so the file says ${%s} in its place. Set it: export %[1]s='...'\n", variable)
	}
	fmt.Fprintln(out, "Next: penstock check, then penstock run")
	return nil
}

func listTables(ctx context.Context, source engine.Source) ([]config.Listing, error) {
	names, err := source.List(ctx)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(names, change.TableName.Compare)
	selections := make([]engine.Selection, len(names))
	for i, name := range names {
		selections[i].Name = name
	}
	described, err := source.Describe(ctx, selections)
	if err != nil {
		return nil, err
	}
	tables := make([]config.Listing, len(names))
	for i, table := range described {
		tables[i].Name = names[i]
		if table.Unfit {
			tables[i].Unusable = problem.Line(table.Problem)
		}
	}
	return tables, nil
}

// createFile replaces no file, and leaves no part of one.
func createFile(path string, text []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
