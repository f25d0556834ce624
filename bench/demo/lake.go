package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// receiptName is the file in which the demo lists what it left in the lake.
const receiptName = ".penstock-demo"

// clearLake deletes what the last demo left. It refuses a lake that holds any
// other file, even one that the demo began.
func clearLake(lake string) error {
	files, err := listFiles(lake)
	if err != nil || files == "" {
		return err
	}
	if receipt, err := os.ReadFile(filepath.Join(lake, receiptName)); err != nil || string(receipt) != files {
		return fmt.Errorf("%s holds files that the demo did not make\nNothing was changed.\ntry: move it away, or: go run ./bench/demo -lake FOLDER", lake)
	}
	return os.RemoveAll(lake)
}

func signLake(lake string) error {
	files, err := listFiles(lake)
	if err != nil || files == "" {
		return err
	}
	return os.WriteFile(filepath.Join(lake, receiptName), []byte(files), 0o644)
}

// listFiles returns the paths of a lake's files, one a line.
func listFiles(lake string) (string, error) {
	var list strings.Builder
	err := fs.WalkDir(os.DirFS(lake), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && path != receiptName {
			list.WriteString(path + "\n")
		}
		return err
	})
	if errors.Is(err, fs.ErrNotExist) && list.Len() == 0 {
		return "", nil
	}
	return list.String(), err
}
