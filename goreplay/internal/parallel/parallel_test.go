package parallel

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestEveryItemIsDoneOnceBeforeRunReturns(t *testing.T) {
	for workers := 1; workers <= MaxWorkers; workers++ {
		for _, count := range []int{0, 1, 5, 100} {
			times, byWorker := make([]int, count), make([]int, workers)
			Run(workers, count, func(worker, item int) {
				time.Sleep(time.Duration(worker) * time.Millisecond)
				times[item]++
				byWorker[worker]++ // a race, were two goroutines one worker
			})
			if !slices.Equal(times, slices.Repeat([]int{1}, count)) {
				t.Errorf("%d workers did the items %v times", workers, times)
			}
		}
	}
}

func TestAHelpersPanicReachesTheCaller(t *testing.T) {
	defer func() {
		if cause := recover(); cause != "lost" {
			t.Errorf("recovered %v", cause)
		}
	}()
	var both sync.WaitGroup
	both.Add(2)
	Run(2, 2, func(worker, _ int) {
		both.Done()
		if both.Wait(); worker == 1 {
			panic("lost")
		}
	})
}

// Each caller's job takes the crew's attention from the others'.
func TestAwaitSeesEachItemInTurnBesideOtherCallers(t *testing.T) {
	var callers sync.WaitGroup
	for range 3 {
		callers.Go(func() {
			for range 200 {
				var ready [20]atomic.Bool
				var done, byWorker [20]int
				j := &Job{Count: len(ready), Do: func(worker, item int) {
					runtime.Gosched()
					done[item]++
					byWorker[worker]++
					ready[item].Store(true)
				}}
				j.Start(MaxWorkers - 1)
				for item := range ready {
					if j.Await(&ready[item]); done[item] != 1 {
						t.Errorf("item %d was done %d times", item, done[item])
					}
				}
				j.Finish(0)
			}
		})
	}
	callers.Wait()
}

func TestWorkersKeepToTheQuota(t *testing.T) {
	defer func(quota int) { cores = quota }(cores)
	cores = 1
	alone := Workers(1 << 30)
	cores = 64
	if got := []int{alone, Workers(1000), Workers(1 << 30)}; !slices.Equal(got, []int{1, 1, MaxWorkers}) {
		t.Errorf("got %v workers", got)
	}
}
