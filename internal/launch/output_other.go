//go:build !linux

package launch

import "context"

// awaitStderr cannot tell what is unread in a pipe from its writing end.
func awaitStderr(context.Context) {}
