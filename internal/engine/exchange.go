package engine

import "context"

// Exchange is a Send and a Recv that are under way together, so two workers may
// exchange messages of any size. Neither buffer escapes or is kept. If a
// message was received, the Info describes it even though the send failed.
func (c *Channel) Exchange(ctx context.Context, env Envelope, src []byte, want Receive, dst []byte) (Info, error) {
	if c.sendAtOnce(&env, [][]byte{src}) {
		return c.Recv(ctx, want, dst)
	}
	env.To.Dial()
	o := c.worker.newOp(false)
	o.parts = append(o.parts, o.source(src))
	c.submit(o, &env)
	if o.done() && o.err != nil {
		return Info{}, o.err
	}
	info, err := c.Recv(ctx, want, dst)
	if info.From == nil {
		c.worker.lock()
		o.abandon(err)
		c.worker.unlock()
		return info, err
	}
	if sendErr := o.release(o.wait(ctx)); sendErr != nil {
		return info, sendErr
	}
	return info, err
}
