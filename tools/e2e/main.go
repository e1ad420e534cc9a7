// Runs the candidate specs under Lookout's controllers and under upstream's, and compares the results.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"syscall"
)

// The sides, by the names of their folders of logs.
const (
	lookout = "lookout"
	control = "control"
)

// specsAtOnce is how many specs share a cluster, unless they are serial.
const specsAtOnce = 8

var (
	binary   = flag.String("lookout", "", "the lookout `binary`")
	output   = flag.String("output", "", "the `folder` that has the suite, and gets each spec's log")
	focus    = flag.String("focus", "", "run only the candidates that match this `regexp`")
	only     = flag.String("only", "", "run only this `side`, lookout or control, and take the other's results from its logs")
	isolated = flag.Bool("isolated", false, "set by the runner itself, once it is in its network namespace")
)

func main() {
	flag.Parse()
	run := enterNamespace
	if *isolated {
		run = compare
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

// enterNamespace runs this program again with loopback alone, because some specs dial a pod's or a node's address.
func enterNamespace() error {
	if *only != "" && *only != lookout && *only != control {
		return fmt.Errorf("-only must be %s or %s, not %q", lookout, control, *only)
	}
	// This downloads the servers while there is still a network.
	first, err := startCluster(lookout, "download")
	if err != nil {
		return err
	}
	first.stop()
	unshare, err := exec.LookPath("unshare")
	if err != nil {
		return err
	}
	command := []string{unshare, "--map-root-user", "--net", "sh", "-c", `ip link set lo up && exec "$@" -isolated`, "sh"}
	return syscall.Exec(unshare, append(command, os.Args...), os.Environ())
}

func compare() error {
	wanted, err := regexp.Compile(*focus)
	if err != nil {
		return fmt.Errorf("-focus: %w", err)
	}
	specs, err := candidates(wanted)
	if err != nil {
		return err
	}
	var parallel, serial []spec
	for _, one := range specs {
		if one.isSerial() {
			serial = append(serial, one)
		} else {
			parallel = append(parallel, one)
		}
	}
	var jobs []func() error
	for _, side := range []string{lookout, control} {
		if *only == "" || *only == side {
			jobs = append(jobs,
				func() error { return runAll(side, "parallel", parallel, specsAtOnce) },
				func() error { return runAll(side, "serial", serial, 1) })
		}
	}
	if err := together(jobs); err != nil {
		return err
	}
	return report(specs)
}

// runAll runs specs on a new cluster.
func runAll(side, name string, specs []spec, atOnce int) error {
	if len(specs) == 0 {
		return nil
	}
	cluster, err := startCluster(side, name)
	if err != nil {
		return err
	}
	defer cluster.stop()
	queue := make(chan spec, len(specs))
	for _, one := range specs {
		queue <- one
	}
	close(queue)
	workers := make([]func() error, atOnce)
	for place := range workers {
		workers[place] = func() error {
			for one := range queue {
				if err := one.run(side, cluster); err != nil {
					return err
				}
				fmt.Fprintf(os.Stderr, "%s: %s: %s\n", side, one.state(side), one)
			}
			return nil
		}
	}
	return together(workers)
}

func together(jobs []func() error) error {
	failures := make([]error, len(jobs))
	var running sync.WaitGroup
	for place, job := range jobs {
		running.Add(1)
		go func() {
			defer running.Done()
			failures[place] = job()
		}()
	}
	running.Wait()
	return errors.Join(failures...)
}

// report fails if Lookout does not pass a spec that the control passes, or if the control proves nothing.
func report(specs []spec) error {
	passed := map[string]int{}
	var shortfall, unknown int
	for _, one := range specs {
		ours, theirs := one.state(lookout), one.state(control)
		for side, state := range map[string]string{lookout: ours, control: theirs} {
			switch state {
			case statePassed:
				passed[side]++
			case stateNotRun, stateCrashed:
				unknown++
			}
		}
		if ours == statePassed && theirs != statePassed {
			fmt.Printf("only Lookout passes (control: %s): %s\n", theirs, one)
		}
		if ours != statePassed && theirs == statePassed {
			shortfall++
			fmt.Printf("only the control passes (Lookout: %s): %s\n    %s.log\n", ours, one, one.stem(lookout))
		}
	}
	fmt.Printf("Of %d specs, Lookout passes %d and the control %d.\n", len(specs), passed[lookout], passed[control])
	switch {
	case shortfall > 0:
		return fmt.Errorf("%d specs pass only under the control", shortfall)
	case unknown > 0:
		return fmt.Errorf("%d runs of a spec crashed, or have not been made", unknown)
	case passed[control] == 0:
		return errors.New("the control passes no spec, so there is nothing to compare with")
	}
	return nil
}

func inOutput(parts ...string) string {
	return filepath.Join(append([]string{*output}, parts...)...)
}
