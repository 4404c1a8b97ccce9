package tcp

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/oriel-hpc/oriel/internal/transport"
)

func (c *conn) Path() transport.Path {
	info, err := unix.GetsockoptTCPInfo(c.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return transport.Path{}
	}
	return transport.Path{RoundTrip: time.Duration(info.Rtt) * time.Microsecond, Retransmits: uint64(info.Total_retrans)}
}

// Path has the slowest rail's round trip, since the stream waits for each in turn.
func (s *striped) Path() (all transport.Path) {
	for _, rail := range s.rails {
		p := rail.Path()
		all.RoundTrip, all.Retransmits = max(all.RoundTrip, p.RoundTrip), all.Retransmits+p.Retransmits
	}
	return all
}
