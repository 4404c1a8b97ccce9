// Package readme tests the README's program, and the links of all the docs.
package readme

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/internal/launch/host"
)

var tree = os.DirFS("../..")

func TestProgramRunsOnFourRanks(t *testing.T) {
	readme, err := fs.ReadFile(tree, "README.md")
	require.NoError(t, err)
	source := regexp.MustCompile("(?s)```go\n(package main\n.*?)```").FindSubmatch(readme)
	require.NotNil(t, source, "the README has no program")
	program := filepath.Join(t.TempDir(), "ticket")
	require.NoError(t, os.WriteFile(program+".go", source[1], 0o600))
	built, err := exec.Command("go", "build", "-ldflags=-s", "-o", program, program+".go").CombinedOutput()
	require.NoError(t, err, "%s", built)

	var output strings.Builder
	job, err := host.Start(host.Config{
		N: 4, Path: program, Stdout: &output, Stderr: &output,
		Env: func(int) []string { return []string{"ORIEL_NET_DEVICES=lo,lo0"} },
	})
	require.NoError(t, err)
	defer time.AfterFunc(time.Minute, job.Kill).Stop()
	require.Zero(t, job.Wait().Code, &output)

	var ranks, tickets []int
	for line := range strings.Lines(output.String()) {
		var rank, ticket int
		_, err := fmt.Sscanf(line, "rank %d drew ticket %d\n", &rank, &ticket)
		require.NoError(t, err, line)
		ranks, tickets = append(ranks, rank), append(tickets, ticket)
	}
	assert.ElementsMatch(t, []int{0, 1, 2, 3}, ranks)
	assert.ElementsMatch(t, []int{0, 1, 2, 3}, tickets)
}

func TestLinksLeadToFiles(t *testing.T) {
	var pages []string
	for _, pattern := range []string{"*.md", "docs/*.md", "bench/*/*.md"} {
		found, err := fs.Glob(tree, pattern)
		require.NoError(t, err)
		require.NotEmpty(t, found, pattern)
		pages = append(pages, found...)
	}
	code, link := regexp.MustCompile("(?s)```.*?```|`[^`]*`"), regexp.MustCompile(`\]\(([^):#]+)[#)]`)
	linked := map[string]bool{}
	for _, page := range pages {
		text, err := fs.ReadFile(tree, page)
		require.NoError(t, err)
		for _, match := range link.FindAllSubmatch(code.ReplaceAll(text, nil), -1) {
			target := path.Join(path.Dir(page), string(match[1]))
			_, err := fs.Stat(tree, target)
			assert.NoError(t, err, page)
			linked[target] = linked[target] || page == "README.md"
		}
	}
	for _, page := range pages {
		if path.Dir(page) == "docs" {
			assert.True(t, linked[page], "the README does not list %s", page)
		}
	}
}
