package main

import (
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"penstock/engine"
)

const (
	maxBars      = 8
	maxNameRunes = 24
	barSteps     = 1000
	// rateWindow is about how far back the rate of changes looks.
	rateWindow = 3 * time.Second
)

// progress shows a bar for each copy under way, above one line for the stream.
type progress struct {
	bars    *mpb.Progress
	copies  map[string]*copyBar
	summary *mpb.Bar
	text    *label

	last        time.Time
	lastChanges int64
	changeRate  float64
}

// A label is text that mpb's goroutines draw while ours replaces it.
type label struct{ text atomic.Pointer[string] }

func newLabel() *label {
	l := &label{}
	l.set("")
	return l
}

func (l *label) set(text string)              { l.text.Store(&text) }
func (l *label) draw(decor.Statistics) string { return *l.text.Load() }

type copyBar struct {
	*mpb.Bar
	text *label
	// Rates count from here, since a resumed copy does not start at nothing.
	since time.Time
	first engine.CopyProgress
}

func newProgress(bars *mpb.Progress) *progress {
	p := &progress{bars: bars, copies: map[string]*copyBar{}, text: newLabel()}
	p.summary = p.add(nil, mpb.BarPriority(math.MaxInt32), mpb.PrependDecorators(decor.Any(p.text.draw)))
	return p
}

// add returns nil once mpb has given up on a terminal that went away.
func (p *progress) add(filler mpb.BarFiller, options ...mpb.BarOption) *mpb.Bar {
	bar, _ := p.bars.Add(barSteps, filler, options...)
	return bar
}

func (p *progress) update(status engine.Status, now time.Time, stopping bool) {
	copying := map[string]bool{}
	var changes int64
	for _, table := range status.Tables {
		changes += table.Changes
		if table.State == engine.Copying && table.Copy != nil && table.Copy.Rows > 0 {
			copying[table.Name] = true
			p.updateCopy(table.Name, *table.Copy, now)
		}
	}
	for name, bar := range p.copies {
		if !copying[name] {
			bar.Abort(true)
			delete(p.copies, name)
		}
	}

	if elapsed := now.Sub(p.last); !p.last.IsZero() && elapsed > 0 {
		rate := float64(max(changes-p.lastChanges, 0)) / elapsed.Seconds()
		p.changeRate += (rate - p.changeRate) * min(1, elapsed.Seconds()/rateWindow.Seconds())
	}
	p.last, p.lastChanges = now, changes
	if stopping {
		p.text.set("stopping: delivering what is buffered; Ctrl-C again exits at once")
	} else {
		p.text.set(summary(status, p.changeRate))
	}
}

func (p *progress) updateCopy(name string, copied engine.CopyProgress, now time.Time) {
	bar := p.copies[name]
	if bar == nil {
		if len(p.copies) == maxBars {
			return
		}
		bar = &copyBar{text: newLabel(), since: now, first: copied}
		bar.Bar = p.add(mpb.BarStyle().Build(), mpb.BarWidth(30),
			mpb.PrependDecorators(decor.Name(shorten(oneLine(name), maxNameRunes), decor.WCSyncWidthR)),
			mpb.AppendDecorators(decor.Any(bar.text.draw, decor.WCSyncWidthR)))
		if bar.Bar == nil {
			return
		}
		p.copies[name] = bar
	}
	if copied.Rows < bar.first.Rows { // the copy began again
		bar.since, bar.first = now, copied
	}
	bar.SetCurrent(int64(fraction(copied) * barSteps))
	bar.text.set(copyText(bar.first, copied, now.Sub(bar.since)))
}

// clear takes everything off the screen.
func (p *progress) clear() {
	for _, bar := range p.copies {
		bar.Abort(true)
	}
	if p.summary != nil {
		p.summary.Abort(true)
	}
}

// fraction is how much of a copy is done. It stays short of 1, and trusts the
// estimate of rows only until that proves too low.
func fraction(c engine.CopyProgress) float64 {
	done := float64(c.ChunksDone) / float64(max(c.Chunks, 1))
	if c.Rows < c.EstimatedRows {
		done = max(done, float64(c.Rows)/float64(c.EstimatedRows))
	}
	return min(done, 0.99)
}

func copyText(first, now engine.CopyProgress, elapsed time.Duration) string {
	text := fmt.Sprintf("%2.0f%%  %s rows", 100*fraction(now), compact(float64(now.Rows)))
	if elapsed <= 0 {
		return text
	}
	text += fmt.Sprintf("  %s/s", compact(float64(now.Rows-first.Rows)/elapsed.Seconds()))
	if gained := fraction(now) - fraction(first); gained > 0 {
		text += fmt.Sprintf("  %s left", span(elapsed.Seconds()*(1-fraction(now))/gained))
	}
	return text
}

// summary is the whole pipeline on one line.
func summary(status engine.Status, changeRate float64) string {
	if status.Source.Error != nil {
		return "waiting for the source: " + oneLine(*status.Source.Error)
	}
	if len(status.Tables) == 0 {
		return "starting"
	}
	states := map[engine.State]int{}
	var pending int64
	var lag float64
	for _, table := range status.Tables {
		states[table.State]++
		pending += table.PendingRows
		if table.State == engine.Streaming {
			lag = max(lag, table.LagSeconds)
		}
	}
	var counts []string
	for _, state := range []engine.State{engine.Failed, engine.Copying, engine.Streaming, engine.Paused, engine.Stopped} {
		if states[state] > 0 {
			counts = append(counts, fmt.Sprintf("%d %s", states[state], state))
		}
	}
	return fmt.Sprintf("tables: %s | %s changes/s | %s rows pending | lag %s",
		strings.Join(counts, ", "), compact(changeRate), compact(float64(pending)), span(lag))
}
