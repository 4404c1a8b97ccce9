package launch

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/oriel-hpc/oriel/internal/config"
	"github.com/oriel-hpc/oriel/internal/fault"
	"github.com/oriel-hpc/oriel/internal/launch/control"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// A board is the key-value space of PMI, PMIx or a program's Store. Each key is
// put once, by its owner, and is asked for only if it is sure to be put.
type board interface {
	put(ctx context.Context, key string, value []byte) error
	// fence makes every rank's puts so far visible to get. All ranks call it.
	fence(ctx context.Context) error
	get(ctx context.Context, owner int, key string) ([]byte, error)

	abort(cause string)
	// failStart reports whether it has told the other ranks that this one cannot start.
	failStart(cause string) bool
	watch(notify func(Notice))
	close()
}

// fanIn is how many ranks' reports one rank reads in a round. Up to that many
// ranks start in one round, and 32,768 in three.
const fanIn = 32

// A charter is what rank 0 tells all the others first.
type charter struct {
	Version, Size int
	Job           uint64
	Secret        []byte
	Check         []byte // shows whether a rank has rank 0's key
}

// A ballot says whether a run of ranks can start.
type ballot struct {
	Job    uint64   `json:",omitempty"` // from the charter that its author read
	Failed bool     `json:",omitempty"`
	Rank   int      `json:",omitempty"`
	Cause  string   `json:",omitempty"`
	Nonces []uint64 `json:",omitempty"` // in round 0 the rank's own, and in round 1 all that it read
}

func decode[T charter | ballot](data []byte) (v T, err error) {
	if err := json.Unmarshal(data, &v); err != nil {
		return v, fault.Invalid("a value from the launcher or the store is not what a rank put: %v", err)
	}
	return v, nil
}

// boardJob is a Job on a board.
type boardJob struct {
	id       Identity
	board    board
	settings *config.Settings
	life     context.Context // ends at Close
	end      context.CancelFunc
	closing  sync.Once

	mu      sync.Mutex
	voted   bool   // this rank has begun to say whether it can start
	started bool   // all ranks could
	aborted bool   // Abort has been called
	owed    string // the cause that linger has yet to give the others
}

// joinBoard agrees on the job's secret. If key is not nil, the secret depends on
// it, so that reading the board is not enough to know it. It owns b.
func joinBoard(ctx context.Context, s *config.Settings, b board, id Identity, key []byte) (Job, error) {
	j := &boardJob{id: id, board: b, settings: s}
	j.life, j.end = context.WithCancel(context.WithoutCancel(ctx))
	if err := j.joining(ctx, func(ctx context.Context) error { return j.readCharter(ctx, key) }); err != nil {
		cause := err
		if errors.Is(err, ctx.Err()) {
			cause = context.Cause(ctx)
		}
		b.abort(cause.Error())
		_ = j.Close()
		return nil, err
	}
	return j, nil
}

// joining runs a step that waits for other ranks to start.
func (j *boardJob) joining(ctx context.Context, step func(context.Context) error) error {
	bounded, cancel := whileJoining(ctx, j.settings)
	defer cancel()
	err := step(bounded)
	if err != nil && bounded.Err() != nil && ctx.Err() == nil {
		return context.Cause(bounded)
	}
	return err
}

func mix(key []byte, purpose string, drawn []byte) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(purpose))
	mac.Write(drawn)
	return mac.Sum(nil)
}

func random64() uint64 {
	var b [8]byte
	rand.Read(b[:])
	return binary.LittleEndian.Uint64(b[:])
}

func (j *boardJob) readCharter(ctx context.Context, key []byte) error {
	const name = "oriel-job"
	if j.id.Rank == 0 {
		c := charter{Version: control.Version, Size: j.id.Size, Job: random64(), Secret: []byte(rand.Text())}
		c.Check = mix(key, "check", c.Secret)
		if err := put(ctx, j.board, name, c); err != nil {
			return err
		}
	}
	if err := j.board.fence(ctx); err != nil {
		return err
	}
	switch c, err := get[charter](ctx, j.board, 0, name); {
	case err != nil:
		return err
	case c.Version != control.Version:
		return fmt.Errorf("%w: rank 0 starts by protocol version %d and rank %d by version %d: build both with the same Oriel",
			status.ErrMismatch, c.Version, j.id.Rank, control.Version)
	case c.Size != j.id.Size:
		return fmt.Errorf("%w: the job's size is %d on rank %d and %d on rank 0", status.ErrMismatch, j.id.Size, j.id.Rank, c.Size)
	case !hmac.Equal(c.Check, mix(key, "check", c.Secret)):
		return fmt.Errorf("%w: ranks 0 and %d have different secrets: set ORIEL_SECRET alike on all or on none", status.ErrMismatch, j.id.Rank)
	default:
		j.id.Job, j.id.Secret = c.Job, mix(key, "secret", c.Secret)
		return nil
	}
}

func put[T charter | ballot](ctx context.Context, b board, key string, v T) error {
	data, _ := json.Marshal(v) // these types always encode
	return b.put(ctx, key, data)
}

func get[T charter | ballot](ctx context.Context, b board, owner int, key string) (v T, err error) {
	data, err := b.get(ctx, owner, key)
	if err != nil {
		return v, err
	}
	return decode[T](data)
}

func addressKey(rank int) string       { return fmt.Sprintf("oriel-address-%d", rank) }
func reportKey(round, rank int) string { return fmt.Sprintf("oriel-report-%d-%d", round, rank) }

// vote gives every rank the ballot of the lowest one that failed, if any did.
// Reports go up a tree, so that no rank reads them all.
func (j *boardJob) vote(ctx context.Context, mine ballot) (verdict ballot, err error) {
	rank, nonce, round := j.id.Rank, random64(), 0
	mine.Job, mine.Nonces = j.id.Job, []uint64{nonce}
	for stride := 1; ; stride, round = stride*fanIn, round+1 {
		if rank%stride == 0 {
			if err := put(ctx, j.board, reportKey(round, rank), mine); err != nil {
				return verdict, err
			}
		}
		if err := j.board.fence(ctx); err != nil {
			return verdict, err
		}
		if stride >= j.id.Size {
			break
		}
		if rank%(stride*fanIn) == 0 {
			if mine, err = j.gather(ctx, mine, round, stride); err != nil {
				return verdict, err
			}
		}
	}
	if verdict, err = get[ballot](ctx, j.board, 0, reportKey(round, 0)); err != nil {
		return verdict, err
	}
	echo := verdict
	if leader := rank - rank%fanIn; round > 1 {
		if echo, err = get[ballot](ctx, j.board, leader, reportKey(1, leader)); err != nil {
			return verdict, err
		}
	}
	if !slices.Contains(echo.Nonces, nonce) {
		return verdict, fault.Invalid("the store holds keys of an earlier job, or two processes are rank %d: give each Init an empty store, or a prefix of its own", rank)
	}
	return verdict, nil
}

func (j *boardJob) gather(ctx context.Context, sum ballot, round, stride int) (ballot, error) {
	if round > 0 {
		sum.Nonces = nil
	}
	for from := j.id.Rank + stride; from < min(j.id.Rank+stride*fanIn, j.id.Size); from += stride {
		r, err := get[ballot](ctx, j.board, from, reportKey(round, from))
		if err != nil {
			return sum, err
		}
		if r.Job != j.id.Job {
			return sum, fault.Invalid("the store holds keys of an earlier job: give each Init an empty store, or a prefix of its own")
		}
		if round == 0 {
			sum.Nonces = append(sum.Nonces, r.Nonces...)
		}
		if r.Failed && !sum.Failed {
			sum.Failed, sum.Rank, sum.Cause = true, r.Rank, r.Cause
		}
	}
	return sum, nil
}

func (j *boardJob) Identity() Identity { return j.id }

func (j *boardJob) Publish(ctx context.Context, address []byte, _ time.Duration) error {
	const op = "start job"
	if len(address) > control.MaxAddress {
		return fault.In(op, fmt.Errorf("%w: an address of %d bytes, and at most %d are allowed", status.ErrLimit, len(address), control.MaxAddress))
	}
	j.mu.Lock()
	again := j.voted || j.aborted
	j.voted = true
	j.mu.Unlock()
	if again {
		return fault.In(op, fault.Invalid("this rank has already published an address, or aborted"))
	}
	var verdict ballot
	err := j.joining(ctx, func(ctx context.Context) (err error) {
		if err = j.board.put(ctx, addressKey(j.id.Rank), address); err == nil {
			verdict, err = j.vote(ctx, ballot{})
		}
		return err
	})
	switch {
	case err != nil:
		j.Abort(err.Error())
	case verdict.Failed:
		err = abortedBy(verdict)
	default:
		j.mu.Lock()
		j.started = true
		j.mu.Unlock()
	}
	return fault.In(op, err)
}

func abortedBy(r ballot) error {
	return fault.Rank(r.Rank, "aborted the job: %s", control.Clip(r.Cause))
}

func (j *boardJob) Address(ctx context.Context, rank int) (address []byte, err error) {
	j.mu.Lock()
	started := j.started
	j.mu.Unlock()
	switch {
	case j.life.Err() != nil:
		err = status.ErrClosed
	case rank < 0 || rank >= j.id.Size:
		err = fault.BadRank(rank, j.id.Size)
	case !started:
		err = fault.Invalid("Publish has not succeeded")
	default:
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(j.life, cancel)()
		if address, err = j.board.get(ctx, rank, addressKey(rank)); err != nil && j.life.Err() != nil {
			err = status.ErrClosed
		}
	}
	return address, fault.In(fmt.Sprintf("fetch address of rank %d", rank), err)
}

func (j *boardJob) Watch(notify func(Notice)) { j.board.watch(notify) }

// Abort before Publish spares the launcher, which would kill the other ranks
// before they could return the cause.
func (j *boardJob) Abort(cause string) {
	cause = control.Clip(cause)
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case j.aborted || j.life.Err() != nil:
	case j.voted:
		j.board.abort(cause)
	case !j.board.failStart(cause):
		j.owed = cause
	}
	j.aborted = true
}

func (j *boardJob) linger(ctx context.Context) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.owed != "" {
		ctx, cancel := context.WithTimeout(ctx, j.settings.PeerTimeout)
		defer cancel()
		if _, err := j.vote(ctx, ballot{Failed: true, Rank: j.id.Rank, Cause: j.owed}); err == nil {
			j.owed = ""
		}
	}
}

func (j *boardJob) Close() error {
	j.closing.Do(func() {
		j.end()
		j.mu.Lock()
		defer j.mu.Unlock()
		if j.owed != "" {
			j.board.abort(j.owed)
		}
		j.board.close()
	})
	return nil
}
