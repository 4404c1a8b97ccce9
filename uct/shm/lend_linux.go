package shm

import (
	"encoding/binary"
	"unsafe"

	"github.com/oriel-hpc/oriel/internal/transport"
)

// lendMost bounds one system call, which the scheduler cannot preempt.
const lendMost = 1 << 20

var _ transport.Lender = (*conn)(nil)

// Lend takes the address of memory that is not on a stack, and so does not move.
func (c *conn) Lend(key, mem []byte) []byte {
	if !c.crossMemory || len(mem) < crossLeast || len(mem) > lendMost {
		return key
	}
	key = binary.LittleEndian.AppendUint64(key, uint64(uintptr(unsafe.Pointer(&mem[0]))))
	key = binary.LittleEndian.AppendUint64(key, uint64(uintptr(unsafe.Pointer(cookie()))))
	return append(key, cookie()[:]...)
}

func (c *conn) Borrow(key []byte, offset int, dst []byte) bool {
	c.probe.Do(func() {
		if _, err := c.Reach(key, 0); err == nil {
			c.borrows = true
		}
	})
	if !c.borrows || len(key) < 8 || len(dst) > lendMost {
		return false
	}
	peer := crossMemory{c.peer, uintptr(binary.LittleEndian.Uint64(key))}
	n, _ := peer.Read(offset, dst) // a short read is a failure too
	return n == len(dst)
}
