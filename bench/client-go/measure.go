package main

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

const (
	hotKeys      = 100
	passes       = 20
	queueWorkers = 4
)

// sink keeps the compiler from dropping work whose result is unused.
var sink int

type labelQuery struct {
	Namespace string
	Labels    labels.Set
}

// secondsEach gives the mean wall time, so work that the collector does on another core is not counted.
func secondsEach[T any](items []T, passes int, work func(T) int) float64 {
	runtime.GC()
	start := time.Now()
	for range passes {
		for _, item := range items {
			sink += work(item)
		}
	}
	return time.Since(start).Seconds() / float64(passes*len(items))
}

func read(store cache.Indexer, keys [][2]string) figures {
	pods := listers.NewPodLister(store)
	get := func(key [2]string) int { return len(must(pods.Pods(key[0]).Get(key[1])).ResourceVersion) }
	scan := func(struct{}) (containers int) {
		for _, pod := range must(pods.List(labels.Everything())) {
			containers += len(pod.Spec.Containers)
		}
		return containers
	}
	hot := keys[:min(hotKeys, len(keys))]
	result := figures{
		"header":   secondsEach(keys, passes, get),
		"repeated": secondsEach(hot, passes*len(keys)/len(hot), get),
		"scan":     secondsEach([]struct{}{{}}, 1, scan),
	}

	// Its only way to turn bytes into anything is a whole unmarshal.
	encoded := make([][]byte, len(keys))
	for i, key := range keys {
		encoded[i] = must(must(pods.Pods(key[0]).Get(key[1])).Marshal())
	}
	result["whole"] = secondsEach(encoded, 1, func(bytes []byte) int {
		var pod corev1.Pod
		check(pod.Unmarshal(bytes))
		return len(pod.Spec.NodeName)
	})
	result["view"] = result["whole"]
	return result
}

func query(store cache.Indexer, queries []labelQuery) figures {
	pods, found := listers.NewPodLister(store), 0
	find := func(q labelQuery) int {
		return len(must(pods.Pods(q.Namespace).List(labels.SelectorFromValidatedSet(q.Labels))))
	}
	for _, q := range queries {
		found += find(q)
	}
	return figures{"found": float64(found), "query": secondsEach(queries, 1, find)}
}

func queueRate(count int) float64 {
	keys := make([]string, count)
	for i := range keys {
		keys[i] = fmt.Sprintf("default/object-%d", i)
	}
	var finished atomic.Int64
	var workers sync.WaitGroup
	queue, start := workqueue.NewTyped[string](), time.Now()
	for range queueWorkers {
		workers.Go(func() {
			for key, stopped := queue.Get(); !stopped; key, stopped = queue.Get() {
				queue.Done(key)
				if finished.Add(1) == int64(count) {
					queue.ShutDown()
				}
			}
		})
	}
	for _, key := range keys {
		queue.Add(key)
	}
	workers.Wait()
	return float64(count) / time.Since(start).Seconds()
}
