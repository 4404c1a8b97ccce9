package launchers

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/netns"
)

const slurmConf = `ClusterName=test
SlurmctldHost=$HOST(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$DIR/munge
StateSaveLocation=$DIR/state
SlurmdSpoolDir=$DIR/spool
SlurmctldPidFile=$DIR/slurmctld.pid
SlurmdPidFile=$DIR/slurmd.pid
TmpFS=$DIR
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmdParameters=config_overrides
NodeName=$HOST NodeAddr=127.0.0.1 CPUs=64
PartitionName=all Nodes=$HOST Default=YES State=UP
`

// startSlurm starts a cluster of one node, and returns the environment that finds it.
func startSlurm(t *testing.T, h *netns.Host) []string {
	dir := filepath.Join(scratch, "slurm") // short enough for the names of sockets
	require.NoError(t, os.Mkdir(dir, 0o700))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	in := func(name string) string { return filepath.Join(dir, name) }
	host, err := os.Hostname()
	require.NoError(t, err)
	host, _, _ = strings.Cut(host, ".")
	conf := strings.NewReplacer("$HOST", host, "$DIR", dir).Replace(slurmConf)
	require.NoError(t, os.WriteFile(in("slurm.conf"), []byte(conf), 0o600))
	require.NoError(t, os.WriteFile(in("key"), []byte(strings.Repeat("for this test ", 4)), 0o600))
	// With only 127.0.0.1, getaddrinfo takes the host to have no IPv4.
	require.NoError(t, h.Run("ip", "address", "add", "127.0.0.2/8", "dev", "lo"))

	env := []string{"SLURM_CONF=" + in("slurm.conf")}
	eventually := func(what string, done func() bool) {
		require.Eventually(t, done, patience, 20*time.Millisecond, what)
	}
	start(t, h, nil, "munged", "--foreground", "--force", "--key-file", in("key"), "--socket", in("munge"),
		"--pid-file", in("munge.pid"), "--seed-file", in("seed"))
	eventually("munged starts", func() bool { return h.Run("munge", "--no-input", "--socket", in("munge")) == nil })
	start(t, h, env, "slurmctld", "-D", "-c")
	eventually("slurmctld starts", func() bool {
		sockets, _ := h.Command("ss", "-Hltn", "sport = 6817").Output()
		return len(sockets) > 0
	})
	start(t, h, env, "slurmd", "-D")
	eventually("the node comes up", func() bool {
		state, _ := h.Command("env", env[0], "sinfo", "--noheader", "--format=%T").Output()
		return strings.TrimSpace(string(state)) == "idle"
	})
	// A step outlives the daemons, so they stay until there is none.
	t.Cleanup(func() {
		_ = h.Run("env", env[0], "scancel", "--signal=KILL", "--full", "--partition=all")
		eventually("the jobs end", func() bool {
			jobs, _ := h.Command("env", env[0], "squeue", "--noheader").Output()
			return len(jobs) == 0
		})
	})
	return env
}

func testSlurm(t *testing.T) {
	h := newHost(t, "munged", "slurmctld", "slurmd", "srun", "sbatch")
	needPMIx(t)
	env := startSlurm(t, h)
	cases := map[string]func(*testing.T){
		"pmi2":  func(t *testing.T) { testJobs(t, under(h, env, "srun", "--mpi=pmi2", "-n", "4"), onlyOnce) },
		"pmix":  func(t *testing.T) { testJobs(t, under(h, env, "srun", "--mpi=pmix", "-n", "4"), onlyOnce) },
		"batch": func(t *testing.T) { testBatch(t, h, env) },
		"plain": func(t *testing.T) {
			output, err := under(h, env, "srun", "-n", "4")(t, hashtable(t)...)
			require.Error(t, err)
			assert.Equal(t, 4, strings.Count(output, "pass it --mpi=pmix or --mpi=pmi2"))
		},
	}
	// These mostly wait for Slurm, so they do not count against -parallel.
	var running sync.WaitGroup
	for name, test := range cases {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}

// testBatch runs the documented script, and then a program in the script's own shell.
func testBatch(t *testing.T, h *netns.Host, env []string) {
	page, err := os.ReadFile("../../docs/clusters.md")
	require.NoError(t, err)
	script := regexp.MustCompile("#!/bin/sh\n[^`]*").Find(page)
	require.NotNil(t, script)
	script = append(script, "MASTER_ADDR=node0 "+strings.Join(role(t, "child"), " ")+"\necho finished\n"...)
	dir := t.TempDir()
	file, log := filepath.Join(dir, "job.sh"), filepath.Join(dir, "job.out")
	require.NoError(t, os.WriteFile(file, script, 0o600))

	_, err = under(h, env, "sbatch", "--nodes=1", "--chdir", filepath.Dir(hashtable(t)[0]), "--output", log)(t, file)
	require.NoError(t, err)
	var output []byte
	require.Eventually(t, func() bool {
		output, _ = os.ReadFile(log)
		return strings.Contains(string(output), "finished")
	}, patience, 20*time.Millisecond)
	assert.Contains(t, string(output), "each stored once, by 4 ranks")
	assert.Contains(t, string(output), "child: size 1")
}
