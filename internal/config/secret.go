package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/oriel-hpc/oriel/ucs/status"
)

// parseSecret must never fail, because a parser's error is shown with its text.
func parseSecret(text string) ([]byte, error) { return []byte(text), nil }

func formatSecret(secret []byte) string {
	if secret == nil {
		return ""
	}
	return "(hidden)"
}

func (s *Settings) loadSecretFile() error {
	if s.secretFile == "" {
		return nil
	}
	source := s.sources[nameSecretFile]
	if s.Secret != nil {
		return fmt.Errorf("%w: %s and %s are both set: give the secret one way", status.ErrInvalid, s.sources[nameSecret], source)
	}
	secret, err := readSecret(s.secretFile)
	if err != nil {
		return fmt.Errorf("%w: %s=%q: %w", status.ErrInvalid, source, s.secretFile, err)
	}
	s.Secret, s.sources[nameSecret] = secret, source
	return nil
}

func readSecret(path string) ([]byte, error) {
	// Opening a pipe could block for good, and only one rank would get its contents.
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New("not a regular file")
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	secret, err := io.ReadAll(io.LimitReader(f, maxValue+1))
	if err != nil {
		return nil, err
	}
	if len(secret) > maxValue {
		return nil, fmt.Errorf("the file is longer than the limit of %d bytes", maxValue)
	}
	secret = bytes.TrimSpace(bytes.TrimPrefix(secret, []byte("\ufeff")))
	if len(secret) == 0 {
		return nil, errors.New("the file is empty")
	}
	return secret, nil
}
