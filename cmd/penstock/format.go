package main

import (
	"fmt"
	"strings"
	"unicode"
)

// count is "1 table" or "2 tables".
func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// compact is a number such as 950, 12.3k or 2.0M.
func compact(n float64) string { return scaled(n, 1000, "", "k", "M", "G", "T") }

// size is written as the config takes it.
func size(bytes int64) string { return scaled(float64(bytes), 1024, "B", "KiB", "MiB", "GiB", "TiB") }

func scaled(n, step float64, units ...string) string {
	decimals := 0
	for n >= step-0.5 && len(units) > 1 {
		n, units, decimals = n/step, units[1:], 1
	}
	return fmt.Sprintf("%.*f%s", decimals, n, units[0])
}

// span is a length of time in its two largest units.
func span(seconds float64) string {
	const minute, hour, day = 60, 60 * 60, 24 * 60 * 60
	switch s := int64(max(seconds, 0) + 0.5); {
	case s < minute:
		return fmt.Sprintf("%ds", s)
	case s < hour:
		return fmt.Sprintf("%dm%02ds", s/minute, s%minute)
	case s < day:
		return fmt.Sprintf("%dh%02dm", s/hour, s%hour/minute)
	default:
		return fmt.Sprintf("%dd%02dh", s/day, s%day/hour)
	}
}

// printable keeps names and values from the source from steering a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' {
			return ' '
		}
		return r
	}, text)
}

func oneLine(text string) string { return strings.ReplaceAll(printable(text), "\n", " ") }

// shorten keeps the end of a name, where tables differ most.
func shorten(name string, maxRunes int) string {
	if runes := []rune(name); len(runes) > maxRunes {
		return "..." + string(runes[len(runes)-maxRunes+3:])
	}
	return name
}
