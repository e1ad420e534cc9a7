// The client-go contender. ../src/contender/mod.rs describes the protocol.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"hash/fnv"
	"io"
	"log"
	"os"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

type settings struct {
	Kubeconfig, Resource, List string
	Strip                      bool
	Subscribers                int
}

type command struct {
	Command string
	Version uint64
	Keys    json.RawMessage
	Queries []labelQuery
}

type figures map[string]float64

func main() {
	options := parse[settings]([]byte(os.Args[1]))
	informer := newInformer(options)
	subscribers := make([]*subscriber, options.Subscribers)
	for i := range subscribers {
		subscribers[i] = subscribe(informer)
	}
	go informer.RunWithContext(context.Background())
	// WaitForCacheSync polls only every 100 ms, which would count against its wall time.
	for !informer.HasSynced() {
		time.Sleep(5 * time.Millisecond)
	}
	reply(figures{})

	for input := json.NewDecoder(os.Stdin); ; {
		var next command
		err := input.Decode(&next)
		if errors.Is(err, io.EOF) {
			return
		}
		check(err)
		reply(answer(next, informer.GetIndexer(), subscribers))
	}
}

func answer(next command, store cache.Indexer, subscribers []*subscriber) figures {
	switch next.Command {
	case "digest":
		return digest(store.List())
	case "await":
		return awaitVersion(subscribers, next.Version)
	case "read":
		return read(store, parse[[][2]string](next.Keys))
	case "query":
		return query(store, next.Queries)
	case "queue":
		return figures{"rate": queueRate(parse[int](next.Keys))}
	}
	log.Fatalf("unknown command %q", next.Command)
	return nil
}

func digest(objects []any) figures {
	sum := 0.0
	for _, object := range objects {
		meta, hash := object.(metav1.Object), fnv.New32a()
		hash.Write([]byte(meta.GetNamespace() + meta.GetName() + string(meta.GetUID()) + meta.GetResourceVersion()))
		hash.Write(sample(object))
		sum += float64(hash.Sum32())
	}
	return figures{"count": float64(len(objects)), "digest": sum}
}

func sample(object any) []byte {
	switch typed := object.(type) {
	case *corev1.Pod:
		if statuses := typed.Status.ContainerStatuses; len(statuses) > 0 {
			return []byte(statuses[0].ContainerID)
		}
	case *corev1.Secret:
		return typed.Data["key"]
	case *Application:
		return []byte(typed.Status.Revision)
	}
	return nil
}

func reply(result figures) {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	result["cpu"] = time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
	check(json.NewEncoder(os.Stdout).Encode(result))
}

func parse[T any](text []byte) (value T) {
	check(json.Unmarshal(text, &value))
	return value
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
