package main

import (
	"context"
	"io"
	"os"
	"sync"
	"time"

	"github.com/vbauerster/mpb/v8"
	"golang.org/x/term"

	"penstock/engine"
)

const progressInterval = 250 * time.Millisecond

// isTerminal reports whether a command's input or output is a terminal.
func isTerminal[Stream any](stream Stream) bool {
	file, ok := any(stream).(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// canRedraw reports whether w is a terminal that can move its cursor.
func canRedraw(w io.Writer) bool {
	if !isTerminal(w) || os.Getenv("TERM") == "dumb" {
		return false
	}
	width, height, err := term.GetSize(int(w.(*os.File).Fd()))
	return err == nil && width > 0 && height > 0
}

// A screen is stderr during a run. What is written to it appears above the
// progress bars, while there are any.
type screen struct {
	live bool // draw progress

	mu   sync.Mutex
	out  io.Writer
	bars *mpb.Progress
}

func newScreen(out io.Writer) *screen { return &screen{out: out, live: canRedraw(out)} }

func (s *screen) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bars != nil {
		if n, err := s.bars.Write(line); err == nil {
			return n, nil
		}
	}
	return s.out.Write(line)
}

// showProgress draws the pipeline's status until stop is called. When ctx ends
// it says that the pipeline is stopping.
func (s *screen) showProgress(ctx context.Context, status func() engine.Status) (stop func()) {
	if !s.live {
		return func() {}
	}
	s.mu.Lock()
	s.bars = mpb.New(mpb.WithOutput(s.out), mpb.WithAutoRefresh(), mpb.WithRefreshRate(progressInterval/2))
	p := newProgress(s.bars)
	s.mu.Unlock()

	done := make(chan struct{})
	var polling sync.WaitGroup
	polling.Go(func() {
		for tick := time.Tick(progressInterval); ; {
			p.update(status(), time.Now(), ctx.Err() != nil)
			select {
			case <-done:
				return
			case <-tick:
			}
		}
	})
	return func() {
		close(done)
		polling.Wait()
		// Writers wait, for mpb would drop what came after its last frame.
		s.mu.Lock()
		defer s.mu.Unlock()
		p.clear()
		s.bars.Wait()
		s.bars = nil
	}
}
