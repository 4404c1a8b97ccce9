// Package ucp makes contexts. A context holds settings and transports, and
// makes workers whose thread mode follows from its threading level.
//
// A parallel job starts from package comm instead, which makes its own context.
package ucp

import (
	"context"

	"github.com/oriel-hpc/oriel/internal/config"
	"github.com/oriel-hpc/oriel/internal/engine"
	"github.com/oriel-hpc/oriel/internal/fault"
	"github.com/oriel-hpc/oriel/internal/media"
	"github.com/oriel-hpc/oriel/internal/option"
	"github.com/oriel-hpc/oriel/ucs/threadmode"
	"github.com/oriel-hpc/oriel/worker"
)

// A Context is what a set of workers share. It is safe for concurrent use at every level.
type Context engine.Context

// An Option configures a context.
type Option func(*options)

type options = config.Options

// WithThreadLevel states how the program's goroutines will use the context's
// workers. The default is [threadmode.LevelMultiple].
func WithThreadLevel(level threadmode.Level) Option {
	return func(o *options) { o.Level = level }
}

// WithSetting sets what ORIEL_<name> sets, and wins over the environment.
func WithSetting(name, value string) Option {
	return func(o *options) { o.Overrides = append(o.Overrides, config.Override{Name: name, Value: value}) }
}

// NewContext reads the settings and finds the transports that they allow.
func NewContext(opts ...Option) (*Context, error) {
	const op = "new context"
	o := option.Apply(options{Level: threadmode.LevelMultiple}, opts)
	if o.Level.Mode() == 0 {
		return nil, fault.In(op, fault.Invalid("there is no thread level %d", int(o.Level)))
	}
	if o.Seat != nil {
		return nil, fault.In(op, fault.Invalid("comm.WithStore is an option of comm.Init alone"))
	}
	settings, err := config.Load(o.Overrides)
	if err != nil {
		return nil, fault.In(op, err)
	}
	usable, others, err := media.Open(settings)
	if err != nil {
		return nil, fault.In(op, err)
	}
	return (*Context)(engine.NewContext(o.Level, settings, usable, others)), nil
}

var errNoContext = fault.Invalid("the context is nil, or was not made by NewContext")

// ThreadLevel returns the level that the context was given. A nil Context's is zero.
func (c *Context) ThreadLevel() threadmode.Level {
	if c == nil {
		return 0
	}
	return (*engine.Context)(c).Level()
}

func (c *Context) made() bool { return c.ThreadLevel() != 0 }

// NewWorker makes a worker. In mode [threadmode.Single] it belongs to the calling goroutine.
func (c *Context) NewWorker(opts ...worker.Option) (*worker.Worker, error) {
	const op = "new worker"
	if !c.made() {
		return nil, fault.In(op, errNoContext)
	}
	w, err := (*engine.Context)(c).NewWorker(option.Apply(engine.WorkerOptions{}, opts))
	return (*worker.Worker)(w), fault.In(op, err)
}

// Close closes the context's workers and releases its transports. It does so
// even if ctx ends, which bounds only the wait for sent data to leave.
func (c *Context) Close(ctx context.Context) error {
	const op = "close context"
	if !c.made() {
		return fault.In(op, errNoContext)
	}
	return fault.In(op, (*engine.Context)(c).Close(ctx))
}
