package config

import (
	"log/slog"
	"slices"
	"strings"
	"sync"
)

// launcherNames are variables that the launcher sets. They are not settings.
var launcherNames = []string{"RANK", "SIZE", "CONTROL_FD"}

// warned holds the unknown variables that this process has reported.
var warned sync.Map

// canonical turns "oriel_tls" into "TLS".
func canonical(name string) string {
	return strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(name)), prefix)
}

func known(name string) bool {
	return slices.ContainsFunc(table, func(row setting) bool { return row.name == name })
}

// warnOfUnknown reports variables that look like settings but have no effect.
// It leaves their values out: one may be the secret.
func warnOfUnknown(log *slog.Logger, environ []string) {
	for _, entry := range environ {
		variable, _, _ := strings.Cut(entry, "=")
		if !strings.HasPrefix(strings.ToUpper(variable), prefix) {
			continue
		}
		if name, ok := strings.CutPrefix(variable, prefix); ok && (known(name) || slices.Contains(launcherNames, name)) {
			continue
		}
		if _, again := warned.LoadOrStore(variable, true); !again {
			log.Warn("unknown setting ignored", "name", variable, "nearest", prefix+nearest(canonical(variable)))
		}
	}
}

// nearest returns the setting's name that is most like name.
func nearest(name string) string {
	name = name[:min(len(name), 64)]
	// Edits count in proportion to length, or a short name would be nearest to
	// every abbreviation of a long one.
	best, bestScore := "", 2.0
	for _, row := range table {
		score := float64(editDistance(name, row.name)) / float64(max(len(name), len(row.name)))
		if score < bestScore {
			best, bestScore = row.name, score
		}
	}
	return best
}

// editDistance counts the insertions, deletions and replacements from a to b.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			replace := diagonal
			if a[i] != b[j] {
				replace++
			}
			diagonal = row[j+1]
			row[j+1] = min(replace, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
