package wire

// Key names a region. It holds no address.
type Key struct {
	Region uint32
	Nonce  uint64 // drawn at random, so that a key fits no other worker's region
}

// Encode gives the form that users pass around.
func (k Key) Encode() []byte { return appendFixed(nil, k) }

// ParseKey reverses Encode.
func ParseKey(b []byte) (Key, error) {
	var k Key
	d := decoder{rest: b}
	fixed(&d, &k)
	return k, d.end("region's key")
}
