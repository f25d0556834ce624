//go:build !linux

package storage

func makeHuge[T any](length, capacity int) []T { return make([]T, length, capacity) }
