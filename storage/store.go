package storage

// Store is a data directory's database.
type Store struct{}
