package group

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// eachPlacement gives the shapes of every way to put up to seven ranks on up to
// three hosts, of which some hold several.
func eachPlacement(check func(hosts []uint64, shapes []*shape)) {
	for size, ways := 3, 27; size <= 7; size, ways = size+1, ways*3 {
		for way := range ways {
			hosts, shapes := make([]uint64, size), make([]*shape, size)
			for rank := range hosts {
				hosts[rank], way = uint64(way%3), way/3
			}
			for rank := range shapes {
				shapes[rank] = shapeOf(rank, hosts, true)
			}
			if shapes[0].order != nil {
				check(hosts, shapes)
			}
		}
	}
}

func TestAgreementGathersAllAndOneRankSpeaksForAHost(t *testing.T) {
	eachPlacement(func(hosts []uint64, shapes []*shape) {
		held, next, sent := make([][]int, len(hosts)), make([]int, len(hosts)), make([]bool, len(hosts))
		mail, speakers := map[[2]int][][]int{}, map[uint64]int{}
		for rank := range held {
			held[rank] = []int{rank}
		}
		for moved := true; moved; {
			moved = false
			for rank, s := range shapes {
				if next[rank] == len(s.plan) {
					continue
				}
				step := s.plan[next[rank]]
				if step.to != nobody && !sent[rank] {
					mail[[2]int{rank, step.to}] = append(mail[[2]int{rank, step.to}], held[rank])
					sent[rank], moved = true, true
					if speaker, spoken := speakers[hosts[rank]]; hosts[step.to] != hosts[rank] {
						require.True(t, !spoken || speaker == rank, "hosts %v", hosts)
						speakers[hosts[rank]] = rank
					}
				}
				box := mail[[2]int{step.from, rank}]
				switch {
				case step.from == nobody:
				case len(box) == 0:
					continue
				case step.last:
					held[rank] = box[0]
				case step.earlier:
					held[rank] = append(box[0][:len(box[0]):len(box[0])], held[rank]...)
				default:
					held[rank] = append(held[rank][:len(held[rank]):len(held[rank])], box[0]...)
				}
				if step.from != nobody {
					mail[[2]int{step.from, rank}] = box[1:]
				}
				next[rank], sent[rank], moved = next[rank]+1, false, true
			}
		}
		for rank, s := range shapes {
			require.Len(t, s.plan, next[rank], "rank %d of hosts %v waits for ever", rank, hosts)
			require.Equal(t, s.order, held[rank], "hosts %v", hosts)
		}
	})
}

func TestTreeAndRingEnterEachHostOnce(t *testing.T) {
	eachPlacement(func(hosts []uint64, shapes []*shape) {
		crossings, count := 0, len(shapes[0].starts)-1
		for rank, s := range shapes {
			if hosts[s.around(1)] != hosts[rank] {
				crossings++
			}
		}
		require.Equal(t, count, crossings, "the ring of hosts %v", hosts)
		for root := range shapes {
			reached, crossings := []int{root}, 0
			for i := 0; i < len(reached); i++ {
				_, children := shapes[reached[i]].tree(root)
				for _, child := range children {
					if child == nobody {
						continue
					}
					if parent, _ := shapes[child].tree(root); parent != reached[i] {
						t.Fatalf("hosts %v, root %d: rank %d has two parents", hosts, root, child)
					}
					if reached = append(reached, child); hosts[child] != hosts[reached[i]] {
						crossings++
					}
				}
			}
			require.Equal(t, [2]int{len(hosts), count - 1}, [2]int{len(reached), crossings}, "hosts %v, root %d", hosts, root)
		}
	})
}
