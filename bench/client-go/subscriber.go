package main

import (
	"math"
	"slices"
	"strconv"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// subscriber mirrors ../src/contender/subscriber.rs.
type subscriber struct {
	sync.Mutex
	started, newest, events uint64
	delays                  []uint64
}

func subscribe(informer cache.SharedIndexInformer) *subscriber {
	s := &subscriber{started: nowMicros()}
	must(informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    s.see,
		UpdateFunc: func(_, updated any) { s.see(updated) },
		DeleteFunc: s.see,
	}))
	return s
}

func (s *subscriber) see(object any) {
	var version uint64
	if meta, ok := object.(metav1.Object); ok {
		version = must(strconv.ParseUint(meta.GetResourceVersion(), 10, 64))
	}
	s.Lock()
	defer s.Unlock()
	s.events++
	s.newest = max(s.newest, version)
	if version > s.started {
		s.delays = append(s.delays, max(nowMicros(), version)-version)
	}
}

func awaitVersion(subscribers []*subscriber, version uint64) figures {
	var delays []uint64
	result := figures{"events": math.MaxFloat64, "p99": 0}
	for _, s := range subscribers {
		for s.Lock(); s.newest < version; s.Lock() {
			s.Unlock()
			time.Sleep(10 * time.Millisecond)
		}
		result["events"] = min(result["events"], float64(s.events))
		delays, s.delays = append(delays, s.delays...), nil
		s.Unlock()
	}
	if slices.Sort(delays); len(delays) > 0 {
		result["p99"] = float64(delays[len(delays)*99/100]) / 1e6
	}
	return result
}

func nowMicros() uint64 { return uint64(time.Now().UnixMicro()) }
