package engine

import "time"

// State is what a table is doing.
type State string

// The states of a table.
const (
	Copying   State = "copying"
	Streaming State = "streaming"
	Paused    State = "paused"
	Stopped   State = "stopped"
	Failed    State = "failed"
)

// Action is what a person asks of a table.
type Action string

// The actions.
const (
	Stream Action = "stream"
	Pause  Action = "pause"
	Stop   Action = "stop"
	Resync Action = "resync"
)

// Reason is why a batch was sealed.
type Reason string

// The reasons for a flush.
const (
	ByTime     Reason = "time"
	ByRows     Reason = "rows"
	ByBytes    Reason = "bytes"
	BySchema   Reason = "schema"
	ByRequest  Reason = "manual"
	ByShutdown Reason = "shutdown"
)

// Status is a pipeline at one moment.
type Status struct {
	Name        string        `json:"name"`
	Running     bool          `json:"running"`
	BufferBytes int64         `json:"buffer_bytes"`
	Source      SourceStatus  `json:"source"`
	Tables      []TableStatus `json:"tables"`
}

// SourceStatus is the stream at one moment.
type SourceStatus struct {
	Position      string  `json:"position"`
	RetainedBytes *int64  `json:"retained_bytes"` // null while the source has not been asked
	Error         *string `json:"error"`
}

// TableStatus is a table at one moment.
type TableStatus struct {
	Name         string           `json:"name"`
	Destination  string           `json:"destination"`
	State        State            `json:"state"`
	Error        *string          `json:"error"`
	Copy         *CopyProgress    `json:"copy"` // null unless a copy is under way
	PendingRows  int64            `json:"pending_rows"`
	PendingBytes int64            `json:"pending_bytes"`
	LagSeconds   float64          `json:"lag_seconds"` // the age of the oldest undelivered change
	Changes      int64            `json:"changes"`
	NulledValues int64            `json:"nulled_values"`
	LastFlush    *time.Time       `json:"last_flush"`
	Flushes      map[Reason]int64 `json:"flushes"`
}

// CopyProgress is how far a copy has come.
type CopyProgress struct {
	Rows          int64 `json:"rows"`
	EstimatedRows int64 `json:"estimated_rows"`
	ChunksDone    int   `json:"chunks_done"`
	Chunks        int   `json:"chunks"`
}
