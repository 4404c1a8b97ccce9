package launch

import (
	"context"
	"time"

	"golang.org/x/sys/unix"
)

// awaitStderr returns when the launcher has read all that is in the pipe that is
// standard error. On an abort, MPICH's drops what it has not.
func awaitStderr(ctx context.Context) {
	var st unix.Stat_t
	if unix.Fstat(unix.Stderr, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFIFO {
		return
	}
	for ctx.Err() == nil {
		if unread, err := unix.IoctlGetInt(unix.Stderr, unix.TIOCINQ); err != nil || unread == 0 {
			return
		}
		time.Sleep(time.Millisecond)
	}
}
