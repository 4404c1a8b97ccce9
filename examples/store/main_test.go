package main

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/ucp"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// The test binary stands in for the program.
func TestMain(m *testing.M) {
	if os.Getenv("STORE_TEST_MAIN") != "" {
		main()
		return
	}
	m.Run()
}

func store(t *testing.T, transport string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, os.Args[0], args...)
	cmd.Env = append(os.Environ(), "STORE_TEST_MAIN=y", "GORACE=atexit_sleep_ms=0",
		"ORIEL_SECRET=for the test", "ORIEL_TLS="+transport, "ORIEL_NET_DEVICES=lo")
	return cmd
}

func writeFile(t *testing.T, contents string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(contents), 0o600))
	return path
}

func TestClientsComeAndGo(t *testing.T) {
	long := strings.Repeat("more than a pipe holds\n", 100_000)
	small, empty, large := writeFile(t, "hello\n"), writeFile(t, ""), writeFile(t, long)
	for _, transport := range []string{"shm", "tcp"} {
		t.Run(transport, func(t *testing.T) {
			server := store(t, transport, "serve", "-listen", "127.0.0.1:0", small, empty, large)
			stderr, err := server.StderrPipe()
			require.NoError(t, err)
			require.NoError(t, server.Start())
			lines := bufio.NewScanner(stderr)
			await := func(text string) (rest string) {
				for lines.Scan() {
					if _, rest, found := strings.Cut(lines.Text(), text); found {
						return rest
					}
				}
				require.Failf(t, "the server has ended", "it never said %q", text)
				return ""
			}
			address := await(" bytes at ")

			// Such a client stays connected, as nobody reads the rest of its output.
			stuckClient := func() *exec.Cmd {
				client := store(t, transport, "get", "-server", address, large)
				stdout, err := client.StdoutPipe()
				require.NoError(t, err)
				require.NoError(t, client.Start())
				_, err = stdout.Read(make([]byte, 1))
				require.NoError(t, err)
				assert.Equal(t, transport, await(" came by "))
				return client
			}
			kill := func(client *exec.Cmd) {
				require.NoError(t, client.Process.Kill())
				require.ErrorContains(t, client.Wait(), "killed")
			}
			defer kill(stuckClient())
			kill(stuckClient())
			await("store: lost ")

			out, err := store(t, transport, "get", "-server", address, small, empty, large).Output()
			require.NoError(t, err)
			assert.True(t, string(out) == "hello\n"+long, "got %d bytes", len(out))

			out, err = store(t, transport, "get", "-server", address, "absent").CombinedOutput()
			assert.Error(t, err)
			assert.Contains(t, string(out), "absent: the server has no such file")

			require.NoError(t, server.Process.Signal(os.Interrupt))
			assert.NoError(t, server.Wait())
		})
	}
}

func TestClientFindsDamage(t *testing.T) {
	ctx, name := t.Context(), writeFile(t, "hello")
	c, err := ucp.NewContext(ucp.WithSetting("NET_DEVICES", "lo"))
	require.NoError(t, err)
	defer func() { assert.NoError(t, c.Close(ctx)) }()
	w, err := c.NewWorker()
	require.NoError(t, err)
	region, err := load(w, []string{name})
	require.NoError(t, err)
	self, err := w.Connect(ctx, w.Address())
	require.NoError(t, err)
	remote, err := self.Unpack(ctx, region.Key())
	require.NoError(t, err)

	assert.ErrorIs(t, remote.Put(ctx, 0, []byte{0}), status.ErrInvalid, "the region is read-only")
	data, err := lookup(ctx, remote, name)
	require.NoError(t, err)
	assert.Equal(t, "hello", string(data))

	region.Bytes()[remote.Len()-1] ^= 1
	_, err = lookup(ctx, remote, name)
	assert.ErrorIs(t, err, errDamaged)
}

func TestBadArguments(t *testing.T) {
	for want, args := range map[string][]string{
		"usage:":             {"get"},
		"want regular files": {"serve", "-listen", "127.0.0.1:0", t.TempDir()},
		"invalid port":       {"serve", "-listen", "127.0.0.1:70000", writeFile(t, "")},
	} {
		out, err := store(t, "tcp", args...).CombinedOutput()
		assert.Error(t, err)
		assert.Contains(t, string(out), want)
	}
}
