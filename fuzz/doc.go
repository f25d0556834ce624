// Package fuzz holds the merge core to a plain reference model: a map from key
// to row. A script of bytes drives both, so the same code serves seeded property
// tests and Go's fuzzer.
//
// One test takes the buffer alone, and checks its counts and entries after
// every spill. The other takes the whole engine, between a scripted source and
// a destination in memory, and checks the replica and its history.
package fuzz
