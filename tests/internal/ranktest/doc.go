// Package ranktest runs a function as the ranks of a job that each have
// surroundings of their own, such as a host from package netns.
//
//	ranktest.Run(t, 2, func() [][]string {
//		a, b := ranktest.Host(t), ranktest.Host(t)
//		ranktest.Link(t, "eth0", a, b, "192.0.2.%d/24")
//		return ranktest.OnHosts("192.0.2.1", a, b)
//	}, func(r *ranktest.Rank) {
//		c := r.Init()
//		r.Work(c, "tcp", 0)
//		require.NoError(r, c.Close(r.Ctx))
//	})
package ranktest
