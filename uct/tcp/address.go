package tcp

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/oriel-hpc/oriel/internal/locality"
	"github.com/oriel-hpc/oriel/ucs/status"
)

const (
	hintSize = 16
	maxIPs   = 64 // in one address
)

// An address says where a listener is. It is encoded as the hint, the port in
// network order, and then each IP address after a byte that gives its length.
type address struct {
	host locality.ID
	port uint16
	ips  []netip.Addr // in the order to try them
}

func (a address) encode() []byte {
	b := binary.BigEndian.AppendUint16(a.host[:], a.port)
	for _, ip := range a.ips {
		b = append(b, byte(ip.BitLen()/8))
		b = append(b, ip.AsSlice()...)
	}
	return b
}

func decodeAddress(b []byte) (address, error) {
	if len(b) <= hintSize+2 {
		return badAddress("is too short")
	}
	a := address{host: locality.ID(b), port: binary.BigEndian.Uint16(b[hintSize:])}
	if a.port == 0 {
		return badAddress("has no port")
	}
	for b = b[hintSize+2:]; len(b) > 0; {
		end := 1 + int(b[0])
		if end > len(b) {
			return badAddress("is cut short")
		}
		ip, _ := netip.AddrFromSlice(b[1:end])
		if !usable(ip) {
			return badAddress("holds something other than a unicast IP address")
		}
		if len(a.ips) == maxIPs {
			return badAddress(fmt.Sprintf("holds more than %d IP addresses", maxIPs))
		}
		a.ips, b = append(a.ips, ip), b[end:]
	}
	return a, nil
}

func badAddress(why string) (address, error) {
	return address{}, fmt.Errorf("%w: the address %s", status.ErrInvalid, why)
}

// usable leaves out link-local addresses, which do not say which link they are on.
func usable(ip netip.Addr) bool { return !ip.Is4In6() && (ip.IsGlobalUnicast() || ip.IsLoopback()) }
