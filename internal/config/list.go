package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

const all = "all"

// A List says which transports or devices may be used. The zero List allows
// all. Letter case does not count, and a device without a port ("mlx5_0")
// stands for each of its ports ("mlx5_0:1").
type List struct {
	negated bool
	names   []string
}

// Allows reports whether name may be used.
func (l List) Allows(name string) bool {
	if len(l.names) == 0 {
		return true
	}
	return (l.has(all) || l.covers(name)) != l.negated
}

// NamesOnly reports whether the user asked for some things by name, and all of
// them are of one kind.
func (l List) NamesOnly(kind func(name string) bool) bool {
	return !l.negated && len(l.names) > 0 && !slices.ContainsFunc(l.names, func(n string) bool { return n == all || !kind(n) })
}

// String returns the list in the syntax of a setting.
func (l List) String() string {
	switch {
	case len(l.names) == 0:
		return all
	case l.negated:
		return "^" + strings.Join(l.names, ",")
	}
	return strings.Join(l.names, ",")
}

func (l List) covers(name string) bool {
	device, _, _ := strings.Cut(name, ":")
	return l.has(name) || l.has(device)
}

func (l List) has(name string) bool {
	return slices.ContainsFunc(l.names, func(n string) bool { return strings.EqualFold(n, name) })
}

// parseList splits text and passes each item through resolve, which returns ""
// to drop it. A list that is left with no names is errUnset.
func parseList(text string, resolve func(item string, negated bool) (string, error)) (List, error) {
	isSeparator := func(r rune) bool { return r == ',' || unicode.IsSpace(r) }
	var l List
	text, l.negated = strings.CutPrefix(strings.TrimLeftFunc(text, isSeparator), "^")
	if strings.Contains(text, "^") {
		return List{}, errors.New("^ goes once, before the whole list")
	}
	for item := range strings.FieldsFuncSeq(text, isSeparator) {
		name := all
		if !strings.EqualFold(item, all) {
			var err error
			if name, err = resolve(item, l.negated); err != nil {
				return List{}, err
			}
		}
		if name != "" && !l.has(name) {
			l.names = append(l.names, name)
		}
	}
	if len(l.names) == 0 {
		return List{}, errUnset
	}
	return l, nil
}

func parseDevices(text string) (List, error) {
	return parseList(text, func(item string, _ bool) (string, error) { return item, nil })
}

// transports maps each name for a whole transport to Oriel's.
var transports = map[string]string{
	"self": "self",
	"shm":  "shm", "sm": "shm", "mm": "shm", "posix": "shm",
	"tcp":  "tcp",
	"rdma": "rdma", "ib": "rdma", "rc": "rdma",
}

// variants maps UCX's names for one way to use a medium to the transport for
// that medium. To list one asks for the medium, but to negate one does not give
// the medium up: a site that sets ^ud or ^cma still wants RDMA and shared memory.
var variants = map[string]string{
	"sysv": "shm", "xpmem": "shm", "cma": "shm", "knem": "shm",
	"rc_v": "rdma", "rc_verbs": "rdma", "rc_x": "rdma", "rc_mlx5": "rdma",
	"ud": "rdma", "ud_v": "rdma", "ud_verbs": "rdma", "ud_x": "rdma", "ud_mlx5": "rdma",
	"dc": "rdma", "dc_x": "rdma", "dc_mlx5": "rdma",
}

func resolveTransport(item string, negated bool) (string, error) {
	// In UCX a leading backslash turns aliases off.
	item = strings.TrimPrefix(strings.ToLower(item), `\`)
	if name, ok := transports[item]; ok {
		return name, nil
	}
	name, ok := variants[item]
	switch {
	case !ok:
		return "", fmt.Errorf("no transport is named %.40q", item)
	case negated:
		return "", fmt.Errorf("%s is a part of %s, which is turned off only as a whole", item, name)
	}
	return name, nil
}

// TransportNamed returns the transport that one of Oriel's or UCX's names stands for, or "".
func TransportNamed(item string) string {
	name, _ := resolveTransport(strings.TrimSpace(item), false)
	return name
}

func parseTransports(text string) (List, error) { return parseList(text, resolveTransport) }

// parseSiteTransports reads a list that was written for UCX, where a name that
// means nothing here is no mistake.
func parseSiteTransports(text string) (List, error) {
	return parseList(text, func(item string, negated bool) (string, error) {
		name, _ := resolveTransport(item, negated)
		return name, nil
	})
}
