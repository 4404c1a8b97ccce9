// Package pmix is a client of PMIx, as Open MPI's mpirun and Slurm's pmix plugin
// serve it. Its wire protocol is private to libpmix, which is opened at run
// time, so a program builds and starts without it.
package pmix

// Name is the library's file name in every release since 2.0.
const Name = "libpmix.so.2"

// A Client is this process's connection to its PMIx server. Its calls block.
type Client interface {
	// Init returns this process's place, and whether the whole job is on its host.
	Init() (rank, size int, oneHost bool, err error)
	// Put stores value, which other ranks can get after the next Fence.
	Put(key string, value []byte) error
	// Fence waits for every rank.
	Fence() error
	// Get returns what owner put before the last Fence.
	Get(owner int, key string) ([]byte, error)
	// Abort asks the launcher to end the job.
	Abort(cause string)
	// Finalize tells the launcher that this process may end.
	Finalize() error
	// Close does not interrupt a call into the library, as nothing can.
	Close()
}
