package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func info(t *testing.T, settings ...string) outcome {
	cmd := orielCommand(t, "info", "-d")
	cmd.Env = append(append(cmd.Env, "ORIEL_TLS=all", "ORIEL_NET_DEVICES=lo"), settings...)
	return outcomeOf(t, cmd)
}

func TestInfoListsDevices(t *testing.T) {
	got := info(t)
	assert.Zero(t, got.code, got.stderr)
	assert.Regexp(t, `(?s)^self\n.*\nshm\n  memory +sealed memfd.*\ntcp\n  lo +[^\n]*127\.0\.0\.1`, got.stdout)
}

func TestInfoSaysWhyATransportIsUnavailable(t *testing.T) {
	for setting, want := range map[string]string{
		"ORIEL_TLS=^shm":            `\nshm\n  unavailable: .*TLS`,
		"ORIEL_NET_DEVICES=nosuch0": `\ntcp\n  unavailable: .*NET_DEVICES`,
	} {
		got := info(t, setting)
		assert.Zero(t, got.code, got.stderr)
		assert.Regexp(t, want, got.stdout)
	}
}

func TestInfoNamesABadSetting(t *testing.T) {
	got := info(t, "ORIEL_TLS=pigeon")
	assert.Equal(t, 1, got.code)
	assert.Contains(t, got.stderr, "ORIEL_TLS")
}

func TestInfoUsageErrors(t *testing.T) {
	for _, args := range [][]string{{"info"}, {"info", "-Z"}, {"info", "-d", "tcp"}} {
		got := outcomeOf(t, orielCommand(t, args...))
		assert.Equal(t, 2, got.code, args)
		assert.Contains(t, got.stderr, "oriel info --help", args)
	}
}
