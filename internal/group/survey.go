package group

import (
	"context"
	"encoding/binary"
	"runtime"
	"slices"

	"github.com/oriel-hpc/oriel/internal/fault"
	"github.com/oriel-hpc/oriel/internal/locality"
	"github.com/oriel-hpc/oriel/internal/transport"
)

// The words that each rank tells the others in the survey.
const (
	hostWord = iota
	coresWord
	surveyWords
)

// survey finds out which ranks share a host, and which this one's cores. It
// precedes the job's first collective, so that Init makes no connection.
func (g *Group) survey(ctx context.Context) error {
	host, cores := locality.Host(), locality.Cores()
	sharesMemory := func(t transport.Transport) bool { return t.Name() == "shm" }
	if !slices.ContainsFunc(g.job.context.Transports(), sharesMemory) {
		binary.LittleEndian.PutUint64(host[:], uint64(g.rank)) // it is as far from its neighbours as from any rank
	}
	want := g.Size() * surveyWords * wordSize
	records, err := g.gather(ctx, &Call{}, nil, slices.Concat(host[:wordSize], cores[:wordSize]), concatenate, want)
	if err != nil {
		return err
	}
	if len(records) != want {
		return g.giveUp(fault.Rank(-1, "the ranks did not all say where they are"))
	}
	hosts, rivals := make([]uint64, g.Size()), 0
	for rank := range hosts {
		hosts[rank] = uint64(word(records, rank*surveyWords+hostWord))
		if word(records, rank*surveyWords+coresWord) == word(cores[:], 0) {
			rivals++
		}
	}
	g.job.hosts, g.unsurveyed = hosts, false
	g.shape.Store(shapeOf(g.rank, hosts))
	g.Worker().SetCrowded(rivals > runtime.NumCPU())
	return nil
}

// shapeOf is the shape of some of the job's ranks, as far as it is known.
func (j *Job) shapeOf(rank int, members []int) *shape {
	if j.hosts == nil {
		return flat(rank, len(members))
	}
	hosts := make([]uint64, len(members))
	for i, member := range members {
		hosts[i] = j.hosts[member]
	}
	return shapeOf(rank, hosts)
}
