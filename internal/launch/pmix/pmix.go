// Package pmix is a client of PMIx, as Open MPI's mpirun and Slurm's pmix plugin
// serve it. Its wire protocol is private to libpmix, which is opened at run
// time, so a program builds and starts without it.
package pmix

// Name is the library's file name in every release since 2.0.
const Name = "libpmix.so.2"
