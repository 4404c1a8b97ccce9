package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The test binary is the command at orielPath, and a test's rank at rankPath.
var orielPath, rankPath string

func TestMain(m *testing.M) {
	switch filepath.Base(os.Args[0]) {
	case "oriel":
		main()
	case "rank":
		playRank(os.Args[1])
		return
	}
	// A copy, because oriel perf starts its own executable. Any user may run it.
	dir := must(os.MkdirTemp("", "oriel-test-"))
	defer func() { orDie(os.RemoveAll(dir)) }()
	orielPath, rankPath = filepath.Join(dir, "oriel"), filepath.Join(dir, "rank")
	orDie(os.WriteFile(orielPath, must(os.ReadFile(must(os.Executable()))), 0o700))
	orDie(errors.Join(os.Chmod(orielPath, 0o755), os.Chmod(dir, 0o755), os.Symlink(orielPath, rankPath)))
	orDie(flag.Set("test.parallel", "6")) // several tests only wait
	m.Run()
}

// orielCommand prepares a run of the command that cannot outlive the test.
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
		"rnu":                       "did you mean run?",
		"rnu -n 2 true":             "did you mean run?",
		"pigeon":                    "choose from completion, help, info",
		"help inof":                 "did you mean info?",
		"completion bsah":           "did you mean bash?",
		"run --keepgoing":           "did you mean --keep-going?",
		"info -json":                "did you mean --json?",
		"info -D":                   "did you mean -d?",
		"info -dZ":                  "choose from -v, -b",
		"info -d tcp":               "did you mean -t tcp?",
		"info -t tpc":               "did you mean tcp?",
		"info --level mutliple":     "did you mean multiple?", //nolint:misspell // the mistake under test
		"perf -M mutliple":          "did you mean multiple?", //nolint:misspell // likewise
		"info -u q":                 "choose from artsm",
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

func TestVersionFlag(t *testing.T) {
	got := outcomeOf(t, orielCommand(t, "--version"))
	assert.Regexp(t, `^Oriel \S+, built with go1`, got.stdout)
	assert.Equal(t, outcomeOf(t, orielCommand(t, "info", "-v")), got)
}

func TestNumbersAreDecimalAndMayBePadded(t *testing.T) {
	assert.Len(t, orielRun(t, "-n", "010", "echo", "rank").lines(), 10)
	assert.Len(t, orielRun(t, "-n", " 2\r", "echo", "rank").lines(), 2)
}

func TestHelpHasExamples(t *testing.T) {
	lines := outcomeOf(t, orielCommand(t, "--help")).stdout
	assert.Contains(t, lines, "Examples:\n  oriel ")
	for _, cmd := range newRootCommand().Commands() {
		assert.Contains(t, cmd.Example, "oriel "+cmd.Name())
	}
}

func TestBashCompletesCommandsFlagsAndValues(t *testing.T) {
	for args, want := range map[string]string{
		"in": "info\t", "info --js": "--json\t", "info -t t": "tcp\n", "info --level f": "funneled\n", "run --k": "--keep-going\t",
	} {
		assert.Contains(t, outcomeOf(t, orielCommand(t, strings.Fields("__complete "+args)...)).stdout, want, args)
	}
	load := exec.CommandContext(t.Context(), "bash", "-c", `eval "$("$0" completion bash)" && complete -p oriel`, orielPath)
	load.Env = orielCommand(t).Env
	got := outcomeOf(t, load)
	assert.Contains(t, got.stdout, "-F __start_oriel oriel", got.stderr)
}
