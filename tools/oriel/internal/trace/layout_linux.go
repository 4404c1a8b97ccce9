package trace

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cilium/ebpf/btf"

	"github.com/oriel-hpc/oriel/ucs/status"
)

// layout is where the running kernel keeps what the programs read, in bytes.
type layout struct {
	tid, tgid, state, cpu, leader, comm, threadPid, ran int16 // in task_struct
	level, numbers                                      int16 // in pid
	upidSize, upidNumber                                int16
	localPort, remotePort                               int16 // in sock

	// Newer kernels also report a retransmit that was not sent, with an error.
	retransmitHasError bool
}

func readLayout(types *btf.Cache) (layout, error) {
	spec, err := types.Kernel()
	if err != nil {
		return layout{}, fmt.Errorf("%w: the kernel has no BTF (CONFIG_DEBUG_INFO_BTF): %w", status.ErrUnavailable, err)
	}
	var failed error
	find := func(name string) *btf.Struct {
		s := new(btf.Struct)
		failed = errors.Join(failed, spec.TypeByName(name, &s))
		return s
	}
	offset := func(s *btf.Struct, path string) int16 {
		bits, ok := offsetOf(s, strings.Split(path, "."))
		if !ok || bits.Bytes() >= 1<<15 {
			failed = errors.Join(failed, fmt.Errorf("no field %s.%s", s.Name, path))
		}
		return int16(bits.Bytes())
	}
	task, pid, upid, sock := find("task_struct"), find("pid"), find("upid"), find("sock")
	l := layout{
		tid: offset(task, "pid"), tgid: offset(task, "tgid"), state: offset(task, "__state"),
		cpu: offset(task, "thread_info.cpu"), leader: offset(task, "group_leader"),
		comm: offset(task, "comm"), threadPid: offset(task, "thread_pid"), ran: offset(task, "se.sum_exec_runtime"),
		level: offset(pid, "level"), numbers: offset(pid, "numbers"),
		upidSize: int16(upid.Size), upidNumber: offset(upid, "nr"),
		localPort: offset(sock, "__sk_common.skc_num"), remotePort: offset(sock, "__sk_common.skc_dport"),
		retransmitHasError: arguments(spec, "tcp_retransmit_skb") > 2,
	}
	if failed != nil {
		return layout{}, fmt.Errorf("%w: tracing needs Linux 5.16 or later: %w", status.ErrUnavailable, failed)
	}
	return l, nil
}

// offsetOf follows a path of member names, looking inside anonymous members as C does.
func offsetOf(t btf.Type, path []string) (btf.Bits, bool) {
	if len(path) == 0 {
		return 0, true
	}
	var members []btf.Member
	switch t := btf.UnderlyingType(t).(type) {
	case *btf.Struct:
		members = t.Members
	case *btf.Union:
		members = t.Members
	}
	for _, m := range members {
		rest := path
		if m.Name == path[0] {
			rest = path[1:]
		} else if m.Name != "" {
			continue
		}
		if inner, ok := offsetOf(m.Type, rest); ok {
			return m.Offset + inner, true
		}
	}
	return 0, false
}

// arguments returns how many arguments a tracepoint has, or 0 if there is no such point.
func arguments(spec *btf.Spec, tracepoint string) int {
	var def *btf.Typedef
	if spec.TypeByName("btf_trace_"+tracepoint, &def) != nil {
		return 0
	}
	if pointer, ok := def.Type.(*btf.Pointer); ok {
		if proto, ok := pointer.Target.(*btf.FuncProto); ok {
			return len(proto.Params) - 1 // the first is the probe's own data
		}
	}
	return 0
}
