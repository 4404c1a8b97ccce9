// Package shm is the transport between processes of one Linux host.
//
// Programs do not import this package, whose constructor takes internal types.
// They choose transports by the TLS setting: ORIEL_TLS=shm, or
// [github.com/oriel-hpc/oriel/ucp.WithSetting].
//
// A connection is one sealed memfd, which holds a ring for each direction, and
// the abstract Unix socket that it was passed over. Neither has a name in any
// file system, so nothing outlives the processes. The socket also wakes a
// sleeping peer, carries the descriptors of segments, and reports a peer's death.
package shm
