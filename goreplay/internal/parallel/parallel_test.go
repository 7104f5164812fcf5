package parallel

import (
	"slices"
	"sync"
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

func TestWorkersKeepToTheQuota(t *testing.T) {
	defer func(quota int) { cores = quota }(cores)
	cores = 1
	alone := Workers(1 << 30)
	cores = 64
	if got := []int{alone, Workers(1000), Workers(1 << 30)}; !slices.Equal(got, []int{1, 1, MaxWorkers}) {
		t.Errorf("got %v workers", got)
	}
}
