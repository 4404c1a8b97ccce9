package trace

import (
	"bytes"
	"encoding/binary"
)

// The kinds of event, and what the ID of each is.
const (
	queuedEvent     = iota // a thread of the job stood in a CPU's queue; the thread
	heldEvent              // a process had a CPU for which such a thread was queued; the process
	retransmitEvent        // a socket of the job sent a segment again; its local and remote port
)

// The bytes of an event.
const (
	eventStart = 0  // u64, on CLOCK_MONOTONIC
	eventEnd   = 8  // u64
	eventKind  = 16 // u32
	eventRoot  = 20 // u32: 0 outside the job
	eventCPU   = 24 // s32: -1 if unknown
	eventID    = 28 // u32
	eventName  = 32
	eventSize  = 48
)

// addEvent records one event of the programs.
func (r *Recording) addEvent(event []byte) {
	word := func(offset int) int32 { return int32(binary.NativeEndian.Uint32(event[offset:])) }
	when := span{int64(binary.NativeEndian.Uint64(event[eventStart:])), int64(binary.NativeEndian.Uint64(event[eventEnd:]))}
	root, cpu, id := root(word(eventRoot)), word(eventCPU), word(eventID)
	r.mu.Lock()
	defer r.mu.Unlock()
	switch word(eventKind) {
	case queuedEvent:
		r.addQueued(when, root, id, cpu)
	case heldEvent:
		p := process{root: root, pid: id}
		name, _, _ := bytes.Cut(event[eventName:eventSize], []byte{0})
		copy(p.name[:], name)
		r.addHeld(when, cpu, p)
	case retransmitEvent:
		r.addRetransmit(retransmit{when.end, root, uint16(id >> 16), uint16(id)})
	}
}
