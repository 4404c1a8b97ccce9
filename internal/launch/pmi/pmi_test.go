package pmi

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/oriel-hpc/oriel/ucs/status"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// mock is a server for one rank with the worst habits of both real ones.
type mock struct {
	space, mapping string
	longest        int
}

func (m mock) client(t *testing.T) *Client {
	near, far := net.Pipe()
	var server sync.WaitGroup
	server.Go(func() {
		defer far.Close()
		m.serve(t, far)
	})
	c := New(near, 0, 1)
	t.Cleanup(func() {
		c.Close()
		server.Wait()
	})
	return c
}

func (m mock) serve(t *testing.T, conn io.ReadWriter) {
	pending, visible := map[string]string{}, map[string]string{}
	if m.mapping != "" {
		visible["PMI_process_mapping"] = m.mapping
	}
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		assert.Less(t, len(lines.Text()), 1023)
		words := map[string]string{}
		for word := range strings.SplitSeq(lines.Text(), " ") {
			key, value, ok := strings.Cut(word, "=")
			assert.True(t, ok && value != "", "the word %q", word)
			words[key] = value
		}
		var reply string
		switch words["cmd"] {
		case "init":
			reply = "response_to_init rc=0 pmi_version=1 pmi_subversion=1"
		case "get_maxes":
			reply = fmt.Sprintf("maxes kvsname_max=256 keylen_max=64 vallen_max=%d", m.longest)
		case "get_my_kvsname":
			reply = "my_kvsname kvsname=" + m.space
		case "put":
			assert.Less(t, len(words["value"]), min(m.longest, 513))
			assert.NotContains(t, pending, words["key"])
			pending[words["key"]], reply = words["value"], "put_result rc=0 msg=success"
		case "barrier_in":
			visible, reply = pending, "barrier_out"
		case "get":
			reply = "get_result rc=-1 msg=key_not_found value=unknown"
			if value, ok := visible[words["key"]]; ok {
				reply = "get_result rc=0 msg=success value=" + value
			}
		default:
			return
		}
		_, _ = fmt.Fprintf(conn, "cmd=%s\n", reply)
	}
}

func TestValuesSurviveTheLimits(t *testing.T) {
	for _, longest := range []int{64, 1024, 1 << 20} {
		c := mock{space: strings.Repeat("k", 255), longest: longest}.client(t)
		_, _, _, err := c.Init()
		require.NoError(t, err)
		sizes := []int{0, 1, 382, 383, 384, 766, 767, 8 << 10}
		value := func(n int) []byte { return bytes.Repeat([]byte(" \n\x00=\xff"), n)[:n] }
		for _, n := range sizes {
			require.NoError(t, c.Put(fmt.Sprint("key", n), value(n)))
		}
		_, err = c.Get(0, "key1")
		require.ErrorIs(t, err, errRefused)
		require.NoError(t, c.Fence())
		for _, n := range sizes {
			got, err := c.Get(0, fmt.Sprint("key", n))
			require.NoError(t, err)
			assert.Equal(t, string(value(n)), string(got))
		}
		require.ErrorIs(t, c.Put("huge", make([]byte, maxValue)), status.ErrLimit)
		require.ErrorIs(t, c.Put(strings.Repeat("k", 800), nil), status.ErrLimit)
		require.ErrorIs(t, c.Finalize(), status.ErrPeerFailed) // the mock hangs up
	}
}

func TestOneHost(t *testing.T) {
	for mapping, want := range map[string]bool{
		"(vector,(0,1,4))": true, "(vector,(0,1,1),(0,1,3))": true,
		"(vector,(0,2,2))": false, "(vector,(0,1,3),(1,1,1))": false, "(vector,(0,11,1))": false, "(vector)": false, "": false,
	} {
		_, _, oneHost, err := mock{space: "s", mapping: mapping, longest: 1024}.client(t).Init()
		require.NoError(t, err)
		assert.Equal(t, want, oneHost, mapping)
	}
}

type script struct {
	io.Reader
	io.Writer
}

func (script) Close() error { return nil }

func FuzzReplies(f *testing.F) {
	const hello = "cmd=response_to_init rc=0\ncmd=maxes vallen_max=1024\ncmd=my_kvsname kvsname=s\ncmd=get_result rc=1\n"
	f.Add(hello + "cmd=put_result\ncmd=get_result value=mAA\ncmd=get_result value=zAA\n")
	f.Add(hello + "cmd=put_result\ncmd=get_result value=m\n")
	f.Add("cmd=response_to_init\ncmd=maxes vallen_max=1\n")
	f.Fuzz(func(t *testing.T, replies string) {
		c := New(script{strings.NewReader(replies), io.Discard}, 0, 1)
		_, _, _, err := c.Init()
		if err == nil {
			err = c.Put("key", []byte("value"))
		}
		if err == nil {
			var value []byte
			value, err = c.Get(0, "key")
			assert.Less(t, len(value), len(replies))
		}
		if err != nil {
			assert.Regexp(t, "invalid|peer failed|limit reached", err.Error())
		}
	})
}
