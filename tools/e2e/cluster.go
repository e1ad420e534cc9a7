package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// cluster is a running `lookout dev`.
type cluster struct {
	process *exec.Cmd
	folder  string
	kubectl string
}

func startCluster(side, name string) (*cluster, error) {
	if err := os.MkdirAll(inOutput(side), 0o755); err != nil {
		return nil, err
	}
	log, err := os.Create(inOutput(side, "dev-"+name+".log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	folder, err := os.MkdirTemp("", "lookout-e2e-")
	if err != nil {
		return nil, err
	}
	process := exec.Command(*binary, "dev", "--dir", folder)
	if side == control {
		process.Args = append(process.Args, "--upstream-controllers=*")
	}
	process.Stderr = log
	stdout, err := process.StdoutPipe()
	if err == nil {
		err = process.Start()
	}
	if err != nil {
		os.RemoveAll(folder)
		return nil, err
	}
	started := &cluster{process: process, folder: folder}
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if _, path, isReady := strings.Cut(lines.Text(), "there is one at "); isReady {
			started.kubectl = strings.Trim(path, "'")
			go io.Copy(io.Discard, stdout)
			return started, nil
		}
	}
	started.stop()
	return nil, fmt.Errorf("lookout dev did not start; see %s", log.Name())
}

func (c *cluster) kubeconfig() string {
	return filepath.Join(c.folder, "kubeconfig")
}

func (c *cluster) stop() {
	c.process.Process.Signal(syscall.SIGTERM)
	c.process.Wait()
	os.RemoveAll(c.folder)
}
