// Package pmi is a client of version 1 of the process management interface, as
// MPICH's mpiexec and Slurm's pmi2 plugin serve it: one line of KEY=VALUE words
// each way.
package pmi

import (
	"bufio"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/oriel-hpc/oriel/internal/fault"
	"github.com/oriel-hpc/oriel/ucs/status"
)

const (
	maxLine  = 1024      // Slurm loses a longer request, whatever get_maxes says
	maxChunk = 512       // characters in one value on the wire
	maxValue = 256 << 10 // characters in all chunks of a value
)

// A value goes as chunks of base64url, since a space would cut it. Each begins
// with a mark, so none is empty, which would end the job under MPICH.
const (
	markMore = "m"
	markLast = "z"
)

// A Client makes one call at a time, except for Abort and Close.
type Client struct {
	conn       io.ReadWriteCloser
	lines      *bufio.Scanner
	rank, size int
	space      string // the name of the job's key-value space
	chunk      int
}

// New returns a client that owns conn.
func New(conn io.ReadWriteCloser, rank, size int) *Client {
	return &Client{conn: conn, lines: bufio.NewScanner(conn), rank: rank, size: size}
}

var errRefused = errors.New("the launcher refused")

// parse reads a reply to a command. MPICH gives no rc with some.
func parse(line, command string) (map[string]string, error) {
	words := make(map[string]string)
	for word := range strings.FieldsSeq(line) {
		key, value, _ := strings.Cut(word, "=")
		words[key] = value
	}
	switch {
	case words["cmd"] != command:
		return nil, fault.Invalid("the launcher answered %.40q in place of %s", words["cmd"], command)
	case cmp.Or(words["rc"], "0") != "0":
		return nil, fmt.Errorf("%w: %w: rc=%.20s %.80s", status.ErrInvalid, errRefused, words["rc"], words["msg"])
	}
	return words, nil
}

func (c *Client) call(command, arguments, reply string) (words map[string]string, err error) {
	line := strings.TrimSpace("cmd="+command+" "+arguments) + "\n"
	if len(line) >= maxLine {
		return nil, fmt.Errorf("%w: PMI %s of %d bytes, and the most is %d", status.ErrLimit, command, len(line), maxLine-1)
	}
	if _, err = io.WriteString(c.conn, line); err == nil && !c.lines.Scan() {
		err = cmp.Or(c.lines.Err(), io.EOF)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: PMI %s: lost the launcher: %w", status.ErrPeerFailed, command, err)
	}
	if words, err = parse(c.lines.Text(), reply); err != nil {
		return nil, fmt.Errorf("PMI %s: %w", command, err)
	}
	return words, nil
}

// oneHostMapping matches a PMI_process_mapping whose every block, of first host,
// number of hosts and ranks on each, is host 0 alone.
var oneHostMapping = regexp.MustCompile(`^\(vector(,\(0,1,\d+\))+\)$`)

// Init returns this process's place, and whether the whole job is on its host.
func (c *Client) Init() (rank, size int, oneHost bool, err error) {
	if _, err := c.call("init", "pmi_version=1 pmi_subversion=1", "response_to_init"); err != nil {
		return 0, 0, false, err
	}
	words, err := c.call("get_maxes", "", "maxes")
	if err != nil {
		return 0, 0, false, err
	}
	longest, err := strconv.Atoi(words["vallen_max"])
	if err != nil || longest < 16 {
		return 0, 0, false, fault.Invalid("PMI get_maxes: vallen_max=%.20q, and at least 16 is needed", words["vallen_max"])
	}
	c.chunk = min(longest-1, maxChunk) - len(markMore) // the server counts a final NUL
	if words, err = c.call("get_my_kvsname", "", "my_kvsname"); err != nil {
		return 0, 0, false, err
	}
	c.space = words["kvsname"]
	mapping, err := c.get("PMI_process_mapping")
	if err != nil && !errors.Is(err, errRefused) {
		return 0, 0, false, err
	}
	return c.rank, c.size, oneHostMapping.MatchString(mapping), nil
}

func (c *Client) get(key string) (string, error) {
	words, err := c.call("get", fmt.Sprintf("kvsname=%s key=%s", c.space, key), "get_result")
	return words["value"], err
}

// Put stores value, which no rank can get before the next Fence.
func (c *Client) Put(key string, value []byte) error {
	text := base64.RawURLEncoding.EncodeToString(value)
	if len(text) > maxValue {
		return fmt.Errorf("%w: PMI put of %d bytes", status.ErrLimit, len(value))
	}
	for i, mark := 0, markMore; mark == markMore; i++ {
		n := min(len(text), c.chunk)
		if n == len(text) {
			mark = markLast
		}
		if _, err := c.call("put", fmt.Sprintf("kvsname=%s key=%s.%d value=%s%s", c.space, key, i, mark, text[:n]), "put_result"); err != nil {
			return err
		}
		text = text[n:]
	}
	return nil
}

// Fence waits for every rank. It never returns if one has ended.
func (c *Client) Fence() error {
	_, err := c.call("barrier_in", "", "barrier_out")
	return err
}

// Get returns what any rank put before the last Fence.
func (c *Client) Get(_ int, key string) ([]byte, error) {
	var text []byte
	for i := 0; len(text) <= maxValue; i++ {
		chunk, err := c.get(fmt.Sprintf("%s.%d", key, i))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", key, err)
		}
		if rest, more := strings.CutPrefix(chunk, markMore); more && rest != "" {
			text = append(text, rest...)
			continue
		}
		rest, last := strings.CutPrefix(chunk, markLast)
		value, err := base64.RawURLEncoding.AppendDecode(nil, append(text, rest...))
		if !last || err != nil {
			break
		}
		return value, nil
	}
	return nil, fault.Invalid("PMI get: the value of %s is not what a rank put", key)
}

// Abort asks the launcher to end the job. It has no reply, and no room for a cause.
func (c *Client) Abort(string) { _, _ = io.WriteString(c.conn, "cmd=abort exitcode=1\n") }

// Finalize tells the launcher that this process may end.
func (c *Client) Finalize() error {
	_, err := c.call("finalize", "", "finalize_ack")
	return err
}

// Close makes a call that is under way fail.
func (c *Client) Close() { _ = c.conn.Close() }
