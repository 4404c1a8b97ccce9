package config

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "rewrite the generated part of docs/settings.md")

const (
	page   = "../../docs/settings.md"
	marker = "<!-- The rest is generated: go test ./internal/config -update -->\n"
)

func TestSettingsPageMatchesTable(t *testing.T) {
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	prose, generated, ok := strings.Cut(string(text), marker)
	require.True(t, ok, "the page has lost its marker")
	if *update {
		require.NoError(t, os.WriteFile(page, []byte(prose+marker+reference()), 0o644))
		return
	}
	assert.Equal(t, reference(), generated, "run: go test ./internal/config -update")
}

func reference() string {
	var b strings.Builder
	b.WriteString("\n## All settings\n\n| name | default | accepts | meaning |\n| --- | --- | --- | --- |\n")
	for _, row := range table {
		initial := "`" + row.initial + "`"
		switch {
		case row.initial == "":
			initial = "none"
		case row.name == "THREAD_CHECK": // the page is the same in every build
			initial = "`n`"
		}
		fmt.Fprintf(&b, "| `%s%s` | %s | %s | %s |\n", prefix, row.name, initial, row.accepts, strings.ReplaceAll(row.help, "\n", " "))
	}
	b.WriteString("\n## Names of transports\n\n| transport | names | variants |\n| --- | --- | --- |\n")
	for _, transport := range slices.Compact(slices.Sorted(maps.Values(transports))) {
		fmt.Fprintf(&b, "| `%s` | %s | %s |\n", transport, namesFor(transport, transports), namesFor(transport, variants))
	}
	return b.String()
}

func namesFor(transport string, aliases map[string]string) string {
	var names []string
	for _, name := range slices.Sorted(maps.Keys(aliases)) {
		if aliases[name] == transport {
			names = append(names, "`"+name+"`")
		}
	}
	return strings.Join(names, ", ")
}
