package config

import "strings"

// either lists words as in "a, b or c".
func either(words []string, conjunction string) string {
	last := len(words) - 1
	if last == 0 {
		return words[0]
	}
	return strings.Join(words[:last], ", ") + " " + conjunction + " " + words[last]
}

// nearest returns the known word that a misspelt one most likely stands for,
// or "" if none is close.
func nearest(word string, known []string) string {
	word = strings.ToLower(word)
	best, bestEdits := "", max(2, len(word)/3)+1
	for _, candidate := range known {
		if edits := editDistance(word, candidate); edits < bestEdits {
			best, bestEdits = candidate, edits
		}
	}
	return best
}

// editDistance is Levenshtein's, in bytes.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
