package main

import (
	"bytes"
	"context"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/internal/race"
)

// The programs that TestMain builds: the command itself, and testdata/rank.
var orielPath, rankPath string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "oriel-test-")
	if err != nil {
		log.Fatal(err)
	}
	args := []string{"build", "-buildvcs=false", "-o", dir + "/"}
	if race.Enabled {
		args = append(args, "-race")
	}
	out, err := exec.Command("go", append(args, ".", "./testdata/rank")...).CombinedOutput()
	if err == nil {
		orielPath, rankPath = filepath.Join(dir, "oriel"), filepath.Join(dir, "rank")
		m.Run()
	}
	_ = os.RemoveAll(dir)
	if err != nil {
		log.Fatalf("go build: %v\n%s", err, out)
	}
}

// orielCommand prepares a run of the built binary that cannot outlive the test.
func orielCommand(t *testing.T, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, orielPath, args...)
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	return cmd
}

// outcome is what a finished command printed and returned.
type outcome struct {
	stdout, stderr string
	code           int
}

func (o outcome) lines() []string { return strings.Split(strings.TrimSuffix(o.stdout, "\n"), "\n") }

func outcomeOf(t *testing.T, cmd *exec.Cmd) outcome {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	require.NotNil(t, cmd.ProcessState, "%v", err)
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func TestUsageErrorsExitTwo(t *testing.T) {
	for args, want := range map[string]string{
		"rnu":                       "Did you mean this?\n\trun",
		"--bogus":                   "unknown flag",
		"run true":                  "-n N",
		"run true -n 2":             "before PROGRAM",
		"run -n 2":                  "PROGRAM is missing",
		"run -n two true":           `"two"`,
		"run -n 0 true":             "at least 1",
		"run -n -3 true":            "at least 1",
		"run -n 1000000000 .":       "at most 1024",
		"run -n 1 --grace -1s true": "--grace",
	} {
		got := outcomeOf(t, orielCommand(t, strings.Fields(args)...))
		assert.Equal(t, 2, got.code, args)
		assert.Contains(t, got.stderr, want, args)
		assert.Empty(t, got.stdout, args)
	}
}
