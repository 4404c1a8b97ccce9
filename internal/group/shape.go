package group

import (
	"math/bits"
	"slices"
)

// A shape is how a group's ranks lie on hosts, and the patterns that follow from
// it, in which data enters and leaves a host once. Ranks have places: those of a
// host are consecutive, and hosts are in the order of their lowest ranks.
type shape struct {
	order    []int // the rank at each place; nil if that is the place itself
	starts   []int // the first place of each host, and then the number of ranks
	place    int   // the caller's
	host     int   // likewise
	plan     []step
	tiered   bool   // the plan is not recursive doubling
	doubling []step // which is here instead, if all ranks are on one host
}

// A step is one exchange of the agreement.
type step struct {
	to, from int
	earlier  bool // what is received comes from places before the caller's
	last     bool // it is the outcome
}

// flat is the shape of ranks that are all on one host, or all on different ones.
func flat(rank, size int) *shape {
	return &shape{starts: []int{0, size}, place: rank, plan: doubling(rank, size)}
}

// shapeOf is the shape of ranks whose hosts have these names.
func shapeOf(rank int, hosts []uint64, crowded bool) *shape {
	var residents [][]int
	index := map[uint64]int{}
	for r, host := range hosts {
		if _, seen := index[host]; !seen {
			index[host], residents = len(residents), append(residents, nil)
		}
		residents[index[host]] = append(residents[index[host]], r)
	}
	if len(residents) == 1 && (!crowded || len(hosts) == 2) || len(residents) == len(hosts) {
		return flat(rank, len(hosts))
	}
	s := &shape{order: slices.Concat(residents...), starts: []int{0}, host: index[hosts[rank]]}
	for i, ranks := range residents {
		s.starts = append(s.starts, s.starts[i]+len(ranks))
	}
	s.place = slices.Index(s.order, rank)
	if s.tiered = true; len(residents) > 1 {
		s.plan = s.climb(2)
		return s
	}
	// Where ranks take turns on a core, each step waits for a turn, so fewer and wider ones win.
	s.plan = s.climb(8)
	s.order, s.doubling = nil, doubling(rank, len(hosts))
	return s
}

func (s *shape) rankAt(place int) int {
	if s.order == nil || place == nobody {
		return place
	}
	return s.order[place]
}

// around is the rank n places after the caller's, round the ring. N is at least -Size.
func (s *shape) around(n int) int {
	size := s.starts[len(s.starts)-1]
	return s.rankAt((s.place + size + n) % size)
}

// doubling is recursive doubling. Ranks beyond a power of two first pair off
// with a neighbour, so every rank always holds a run of consecutive ranks.
func doubling(rank, size int) (plan []step) {
	power := 1 << (bits.Len(uint(size)) - 1)
	extra := size - power
	place := rank - extra
	if rank < 2*extra {
		if rank%2 == 1 {
			return []step{{to: rank - 1, from: rank - 1, last: true}}
		}
		place, plan = rank/2, []step{{to: nobody, from: rank + 1}}
	}
	for bit := 1; bit < power; bit *= 2 {
		other := place ^ bit
		other += min(other, extra)
		plan = append(plan, step{to: other, from: other, earlier: other < rank})
	}
	if rank < 2*extra {
		plan = append(plan, step{to: rank + 1, from: nobody})
	}
	return plan
}

// climb goes up a tree to each host's first rank, doubles among those, and comes back down.
func (s *shape) climb(radix int) (plan []step) {
	first, end := s.starts[s.host], s.starts[s.host+1]
	var children []int
	stride := 1
	for ; (s.place-first)%(stride*radix) == 0 && first+stride < end; stride *= radix {
		for child := s.place + stride; child < min(end, s.place+stride*radix); child += stride {
			children = append(children, s.order[child])
			plan = append(plan, step{to: nobody, from: s.order[child]})
		}
	}
	if s.place != first {
		parent := s.order[s.place-(s.place-first)%(stride*radix)]
		plan = append(plan, step{to: parent, from: parent, last: true})
	} else {
		leader := func(host int) int {
			if host == nobody {
				return nobody
			}
			return s.order[s.starts[host]]
		}
		for _, between := range doubling(s.host, len(s.starts)-1) {
			between.to, between.from = leader(between.to), leader(between.from)
			plan = append(plan, between)
		}
	}
	for _, child := range slices.Backward(children) {
		plan = append(plan, step{to: child, from: nobody})
	}
	return plan
}

// tree gives the caller's neighbours in a binary tree of the hosts, from each of
// which hangs a binary tree of its ranks. Those that it lacks are nobody.
func (s *shape) tree(root int) (parent int, children [4]int) {
	if s.order != nil {
		root = slices.Index(s.order, root)
	}
	hosts := len(s.starts) - 1
	rootHost, exact := slices.BinarySearch(s.starts, root)
	if !exact {
		rootHost--
	}
	// top is the place at which data enters a host.
	top := func(host int) int {
		if host == rootHost {
			return root
		}
		return s.starts[host]
	}
	first, count := s.starts[s.host], s.starts[s.host+1]-s.starts[s.host]
	local := func(node int) int {
		if node >= count {
			return nobody
		}
		return s.rankAt(first + (top(s.host)-first+node)%count)
	}
	remote := func(node int) int {
		if node >= hosts {
			return nobody
		}
		return s.rankAt(top((rootHost + node) % hosts))
	}
	node := (s.place - top(s.host) + count) % count
	parent, children = nobody, [4]int{nobody, nobody, local(2*node + 1), local(2*node + 2)}
	if node > 0 {
		return local((node - 1) / 2), children
	}
	if node = (s.host - rootHost + hosts) % hosts; node > 0 {
		parent = remote((node - 1) / 2)
	}
	children[0], children[1] = remote(2*node+1), remote(2*node+2)
	return parent, children
}

// sort copies parts that are in the order of places to dst, in the order of ranks.
func (s *shape) sort(dst, src []byte, parts division) {
	if s.order == nil {
		copy(dst, src)
	}
	for _, rank := range s.order {
		src = src[copy(parts.part(dst, rank), src):]
	}
}
