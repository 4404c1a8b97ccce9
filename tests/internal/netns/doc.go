// Package netns makes hosts for tests out of Linux network namespaces, and
// joins them by veth pairs.
//
// The namespaces have no names. Each lasts as long as its Host is open or a
// process or socket is in it, and takes its interfaces with it, so a test that
// is killed leaves nothing behind. The machine's own namespace is never changed.
//
// It needs root, ip from iproute2 and nsenter from util-linux. Without them the
// error is status.ErrUnavailable.
package netns
