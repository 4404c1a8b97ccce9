package config

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
)

// A Seat is a rank's place in a job that meets at a program's own store.
type Seat struct {
	Store interface {
		Put(ctx context.Context, key string, value []byte) error
		Get(ctx context.Context, key string) ([]byte, error)
	}
	Rank, Size int
}

// A Launcher is a way to join a job.
type Launcher string

// The values of the setting LAUNCHER.
const (
	LauncherAuto Launcher = "auto"
	LauncherNone Launcher = "none"
	LauncherPMI  Launcher = "pmi"
	LauncherPMIx Launcher = "pmix"
	LauncherEnv  Launcher = "env"
)

func parseLauncher(text string) (Launcher, error) {
	l := Launcher(strings.ToLower(text))
	if !slices.Contains([]Launcher{LauncherAuto, LauncherNone, LauncherPMI, LauncherPMIx, LauncherEnv}, l) {
		return "", errors.New("no such launcher")
	}
	return l, nil
}

func formatLauncher(l Launcher) string { return string(l) }

func parseJoinPort(text string) (int, error) {
	if strings.EqualFold(text, "auto") {
		return 0, nil
	}
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, errors.New("not a port")
	}
	return int(port), nil
}

func formatJoinPort(port int) string {
	if port == 0 {
		return "auto"
	}
	return strconv.Itoa(port)
}

// Salvage is Load with the default in place of each setting that is wrong. It
// lets a rank whose Load failed reach the other ranks, to tell them why.
func Salvage(overrides []Override) *Settings {
	chosen, _ := byName(slices.DeleteFunc(slices.Clone(overrides), func(o Override) bool { return !known(canonical(o.Name)) }))
	s := &Settings{sources: make(map[string]string)}
	for _, row := range table {
		if s.load(row, chosen) != nil && row.initial != "" {
			_ = row.parse(s, row.initial) // a default is valid
		}
	}
	_ = s.loadSecretFile() // which leaves the secret as it was
	s.Log = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: s.LogLevel}))
	return s
}
