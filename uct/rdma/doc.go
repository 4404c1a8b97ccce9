// Package rdma is the transport over InfiniBand and RoCE, by reliable-connected
// queue pairs.
//
// Programs do not import this package, whose constructor takes internal types.
// They choose transports by the TLS setting: ORIEL_TLS=rdma, or
// [github.com/oriel-hpc/oriel/ucp.WithSetting].
//
// A connection starts as a TCP socket, on which the two ends exchange the
// details of their pairs. The socket then stays open and silent, because an idle
// pair sees nothing when its peer dies.
//
// The stream is made of sends into a receive queue that all connections share.
// A peer sends only on credit, and credit is given only for buffers that are
// posted, so no send ever waits for the receiver's process and holds up the
// reads and writes behind it. Those are RDMA reads and writes, in which the
// target's processor takes no part.
package rdma
