package config

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/ucs/status"
)

func TestPortRange(t *testing.T) {
	for text, want := range map[string]string{
		"ANY": "any", "0": "any", "80": "80", "80-80": "80", " 5000 - 5100\r\n": "5000-5100", "1-65535": "1-65535",
	} {
		s, err := Load([]Override{{Name: "TCP_PORTS", Value: text}})
		require.NoError(t, err, text)
		require.Equal(t, want, s.TCPPorts.String())
	}
	for text, cause := range map[string]string{
		"5100-5000": "lower port goes first", "0-10": `"0" is not`, "1-65536": `"65536" is not`,
		"5000-": `"" is not`, "-1": `"" is not`, "1-2-3": `"2-3" is not`, "80,81": `"80,81" is not`,
	} {
		_, err := Load([]Override{{Name: "TCP_PORTS", Value: text}})
		require.ErrorIs(t, err, status.ErrInvalid, text)
		require.ErrorContains(t, err, "TCP_PORTS")
		require.ErrorContains(t, err, cause)
	}
}
