package main

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/internal/config"
)

// perfLines runs oriel perf with short batches, and returns what it printed.
func perfLines(t *testing.T, transport, ranks, args string) []string {
	t.Helper()
	cmd := orielCommand(t, append([]string{"run", "-n", ranks, orielPath, "perf", "--batch", "20us"}, strings.Fields(args)...)...)
	cmd.Env = append(cmd.Env, "ORIEL_TLS="+transport, "ORIEL_NET_DEVICES=lo", "ORIEL_THREAD_CHECK=y")
	got := outcomeOf(t, cmd)
	require.Zero(t, got.code, got.stderr)
	assert.Empty(t, got.stderr)
	return got.lines()
}

func TestPerfPrintsAFigureForEachCase(t *testing.T) {
	t.Parallel()
	const cases = "put/8 get/8 put_rate/8 put_rate_shared/8 fetch_add compare_swap accumulate/8 lock_put/8 " +
		"fence_put/8 barrier busy_target put/1048577 get/1048577 accumulate/65536 put_rate_shared/16384 " +
		"pscw_put/8 put_column/8192"
	for _, c := range [][2]string{{"shm", "allocate"}, {"shm", "create"}, {"tcp", "allocate"}} {
		t.Run(c[0]+"/"+c[1], func(t *testing.T) {
			t.Parallel()
			var printed []string
			for _, line := range perfLines(t, c[0], "2", "--level multiple --format plain --window "+c[1]+" "+cases) {
				name, figure, _ := strings.Cut(line, " ")
				ns, err := strconv.ParseFloat(figure, 64)
				require.NoError(t, err, line)
				assert.Positive(t, ns, line)
				printed = append(printed, name)
			}
			assert.Equal(t, strings.Fields(cases), printed)
		})
	}
}

func TestPerfFillsTheWindow(t *testing.T) {
	t.Parallel()
	assert.Len(t, perfLines(t, "shm", "2", "--format plain put/16777216 put_rate/262144 put_column/131072"), 3)
}

func TestPerfTableOfWhatTheLevelAllows(t *testing.T) {
	t.Parallel()
	table := strings.Join(perfLines(t, "shm", "3", "--level MPI_THREAD_SINGLE --window Allocate"), "\n")
	assert.Contains(t, table, "3 ranks, transport shm, thread level single, window by allocate\n")
	assert.Regexp(t, `\nput_rate +[0-9.]+ +[0-9.]+\n`, table)
	assert.Regexp(t, `\nbarrier +[0-9.]+\n`, table)
	assert.NotContains(t, table, "put_rate_shared")
}

func TestPerfUsageErrors(t *testing.T) {
	for args, want := range map[string]string{
		"fetch_ad":                         "did you mean fetch_add?",
		"tag_lat":                          "did you mean -t tag_lat?",
		"-t tag_lta":                       "did you mean tag_lat?",
		"-t put_bw":                        "did you mean ucp_put_bw?",
		"-t ucp_fadd -s 16":                "4 or 8",
		"-t tag_bw -s 1:4m":                "did you mean --sizes 1:4m?",
		"-t tag_bw -s 2g":                  "from 1 to 1g",
		"-t tag_bw --sizes 64:8":           "smaller size comes first",
		"-t tag_bw -n 0":                   "-n must be",
		"-t tag_bw -w -1":                  "-w must be",
		"-t tag_bw -O 5000":                "-O must be",
		"-t tag_bw -T 0":                   "-T must be",
		"-t tag_bw -c 1-0":                 "-c needs CPUs",
		"-t tag_bw -l localhost":           "takes no HOST",
		"-t tag_bw --batch 1s":             "--batch for cases",
		"-n 5 put":                         "not for cases",
		"-p 65536":                         "-p must be",
		"-v --format json":                 "-v means",
		"--plot chart.png":                 "ends in .svg",
		"--plot chart.svg barrier":         "takes a size",
		"put putt":                         `"putt": want one of put get`,
		"put/":                             "from 1 to 16777216",
		"put/0":                            "from 1 to 16777216",
		"put/-8":                           "from 1 to 16777216",
		"get/16777217":                     "from 1 to 16777216",
		"get/99999999999999999999":         "from 1 to 16777216",
		"put_rate/262145":                  "from 1 to 262144",
		"accumulate/12":                    "multiple of 8",
		"barrier/8":                        "takes no size",
		"--level pigeon":                   "choose from single, funneled",
		"-v --json":                        "--json means",
		"--plot /dev/null/chart.svg":       "not a directory",
		"localhost:13337 -t tag_lat":       "did you mean localhost -p 13337?",
		"localhost":                        "a HOST needs -t TEST",
		"-t tag_lat tag_bw":                "did you mean -t tag_lat,tag_bw?",
		"-t tag_lat put/8":                 "put/8 is a case",
		",":                                "needs the name of a case",
		"--level funneled put_rate_shared": "needs --level multiple",
		"--window dynamic":                 "allocate",
		"--format xml":                     "benchstat",
		"--batch 0":                        "--batch must be",
		"--bogus":                          "unknown flag",
	} {
		cmd := orielCommand(t, strings.Fields("perf "+args)...)
		cmd.Env = append(cmd.Env, "ORIEL_NET_DEVICES=lo")
		got := outcomeOf(t, cmd)
		assert.Equal(t, 2, got.code, args)
		assert.Contains(t, got.stderr, want, args)
		assert.Empty(t, got.stdout, args)
	}
}

func TestPerfRanksKeepToLoopbackUnlessAsked(t *testing.T) {
	for _, c := range []struct {
		name, value string
		loopback    bool
	}{
		{"ORIEL_TLS", "tcp", true}, {"ORIEL_TLS", "^rdma", true}, {"ORIEL_TLS", "RDMA", false}, {"ORIEL_TLS", "rc,self", false},
		{"ORIEL_NET_DEVICES", "all", false}, {"UCX_NET_DEVICES", "eth0", false},
	} {
		for _, name := range []string{"ORIEL_TLS", "UCX_TLS", "ORIEL_NET_DEVICES", "UCX_NET_DEVICES"} {
			t.Setenv(name, "")
		}
		t.Setenv(c.name, c.value)
		assert.Equal(t, c.loopback, rankSettings(must(config.Load(nil))) != nil, "%+v", c)
	}
}
