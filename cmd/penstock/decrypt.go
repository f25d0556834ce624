package main

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"penstock/engine/config"
	"penstock/engine/problem"
	"penstock/engine/transform"
)

func decryptCommand() *cobra.Command {
	var flags pipelineFlags
	cmd := &cobra.Command{
		Use:   "decrypt",
		Short: "Print encrypted values in the clear",
		Long: `Reads encrypted values on stdin, one a line, and prints them in the clear. An empty
line stays empty. It stops at the first value that no key of the config opens.`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := config.LoadPart(cmp.Or(flags.file, config.DefaultFile), "encryption")
			if err != nil {
				return unchanged(err)
			}
			keys, err := transform.OpenKeys(cmd.Context(), config.Hashing{}, cfg.Encryption, transform.ExistingKey)
			if err != nil {
				return unchanged(err)
			}
			out := bufio.NewWriter(cmd.OutOrStdout())
			err = decryptLines(keys, bufio.NewReader(cmd.InOrStdin()), out)
			return cmp.Or(err, out.Flush())
		},
	}
	flags.addFile(cmd)
	return cmd
}

func decryptLines(keys *transform.Keys, in *bufio.Reader, out *bufio.Writer) error {
	for number := 1; ; number++ {
		// A person at a terminal sees each answer before typing the next value.
		if in.Buffered() == 0 {
			if err := out.Flush(); err != nil {
				return err
			}
		}
		line, err := in.ReadBytes('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return fmt.Errorf("read stdin: %w", err)
		}
		if len(line) == 0 {
			return nil
		}
		var plain []byte
		if line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff"))); len(line) > 0 {
			if plain, err = keys.Decrypt(line); err != nil {
				return problem.WithState(fmt.Errorf("line %d: %w", number, err), "Only the lines before it were printed.")
			}
		}
		if _, err := out.Write(append(plain, '\n')); err != nil {
			return err
		}
	}
}
