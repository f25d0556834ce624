package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"

	"penstock/engine/problem"
)

// startProfiles begins the profiles that the environment asks for, and returns
// what finishes them. Files are created first, so a bad path wastes no run.
func startProfiles() (finish func() error, err error) {
	finishCPU, err := profile("PENSTOCK_CPU_PROFILE",
		func(file *os.File) error { return pprof.StartCPUProfile(file) },
		func(*os.File) error { pprof.StopCPUProfile(); return nil })
	if err != nil {
		return nil, err
	}
	finishMemory, err := profile("PENSTOCK_MEMORY_PROFILE",
		func(*os.File) error { return nil },
		func(file *os.File) error {
			runtime.GC() // the profile is as of the last collection
			return pprof.Lookup("allocs").WriteTo(file, 0)
		})
	if err != nil {
		return nil, errors.Join(err, finishCPU())
	}
	return func() error { return errors.Join(finishCPU(), finishMemory()) }, nil
}

func profile(variable string, start, stop func(*os.File) error) (finish func() error, err error) {
	path := os.Getenv(variable)
	if path == "" {
		return func() error { return nil }, nil
	}
	file, err := os.Create(path)
	if err != nil {
		return nil, problem.Usage("%s: %w", variable, err).Remedy("name a file in a folder that exists, or unset the variable")
	}
	if err := start(file); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", variable, err), file.Close())
	}
	return func() error { return errors.Join(stop(file), file.Close()) }, nil
}
