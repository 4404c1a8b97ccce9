package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/ucs/status"
)

const secret = "open sesame"

func secretFile(t *testing.T, contents string) string {
	path := filepath.Join(t.TempDir(), "secret")
	require.NoError(t, os.WriteFile(path, []byte(contents), 0o600))
	return path
}

func TestSecretIsReadAndNeverShown(t *testing.T) {
	file := secretFile(t, "\ufeff"+secret+"\r\n")
	for _, c := range []struct {
		env       string
		overrides []Override
	}{
		{"ORIEL_SECRET= " + secret + "\n", nil},
		{"ORIEL_SECRET_FILE=" + file, nil},
		{"ORIEL_SECRET=other", []Override{{"SECRET_FILE", file}}},
		{"ORIEL_SECRET_FILE=" + secretFile(t, "other"), []Override{{"SECRET", secret}}},
	} {
		setEnv(t, c.env)
		s := mustLoad(t, c.overrides...)
		assert.Equal(t, secret, string(s.Secret))
		assert.Equal(t, "(hidden)", entry(t, s, "SECRET").Value)
		assert.NotContains(t, fmt.Sprint(s.Entries()), secret)
	}
}

func TestBadSecret(t *testing.T) {
	long := strings.Repeat(secret, 400)
	for cause, env := range map[string][]string{
		"both set":           {"ORIEL_SECRET=" + secret, "ORIEL_SECRET_FILE=" + secretFile(t, secret)},
		"the limit is 4096":  {"ORIEL_SECRET=" + long},
		"limit of 4096":      {"ORIEL_SECRET_FILE=" + secretFile(t, long)},
		"is empty":           {"ORIEL_SECRET_FILE=" + secretFile(t, "\n")},
		"no such file":       {"ORIEL_SECRET_FILE=" + filepath.Join(t.TempDir(), "missing")},
		"not a regular file": {"ORIEL_SECRET_FILE=" + t.TempDir()},
	} {
		setEnv(t, env...)
		_, err := Load(nil)
		require.ErrorIs(t, err, status.ErrInvalid, cause)
		assert.ErrorContains(t, err, cause)
		assert.ErrorContains(t, err, "ORIEL_SECRET")
		assert.NotContains(t, err.Error(), secret)
	}
}
