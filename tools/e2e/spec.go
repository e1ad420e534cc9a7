package main

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

const (
	statePassed  = "passed"
	stateNotRun  = "not run"
	stateCrashed = "crashed"
)

var (
	aboutControllers = regexp.MustCompile(`\[sig-apps\]|Garbage collector|ResourceQuota|Namespaces|` +
		`OrderedNamespaceDeletion|EndpointSlice|SchedulerPre|LimitRange|ServiceAccounts`)
	needsMore = regexp.MustCompile(`\[Feature|\[Disruptive\]|\[Slow\]|\[Flaky\]`)
)

// spec is the full name of one.
type spec string

// specReport is the part of Ginkgo's JSON report that is read here.
type specReport struct {
	ContainerHierarchyTexts []string
	LeafNodeType            string
	LeafNodeText            string
	State                   string
}

func (r specReport) name() spec {
	texts := slices.DeleteFunc(append(r.ContainerHierarchyTexts, r.LeafNodeText), func(it string) bool { return it == "" })
	return spec(strings.Join(texts, " "))
}

func readReport(path string) ([]specReport, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var suites []struct{ SpecReports []specReport }
	if err := json.Unmarshal(content, &suites); err != nil || len(suites) != 1 {
		return nil, fmt.Errorf("%s is no report of one suite", path)
	}
	return suites[0].SpecReports, nil
}

func candidates(wanted *regexp.Regexp) ([]spec, error) {
	path := inOutput("specs.json")
	listing := exec.Command(inOutput("suite"), "-ginkgo.dry-run", "-ginkgo.json-report="+path)
	if printed, err := listing.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("cannot list the specs: %w\n%s", err, printed)
	}
	all, err := readReport(path)
	if err != nil {
		return nil, err
	}
	var specs []spec
	for _, one := range all {
		name := string(one.name())
		isCandidate := aboutControllers.MatchString(name) &&
			(strings.Contains(name, "[Conformance]") || !needsMore.MatchString(name))
		if one.LeafNodeType == "It" && isCandidate && wanted.MatchString(name) {
			specs = append(specs, spec(name))
		}
	}
	if len(specs) == 0 {
		return nil, errors.New("no candidate matches -focus")
	}
	slices.Sort(specs)
	return specs, nil
}

func (s spec) isSerial() bool {
	return strings.Contains(string(s), "[Serial]")
}

// stem is the path of its log and its state, without the extension.
func (s spec) stem(side string) string {
	return inOutput(side, fmt.Sprintf("%.6x", sha256.Sum256([]byte(s))))
}

// run records its state. It fails only if that cannot be done.
func (s spec) run(side string, on *cluster) error {
	log, err := os.Create(s.stem(side) + ".log")
	if err != nil {
		return err
	}
	defer log.Close()
	path := s.stem(side) + ".json"
	defer os.Remove(path)
	suite := exec.Command(inOutput("suite"), "-kubeconfig="+on.kubeconfig(), "-kubectl-path="+on.kubectl,
		"-ginkgo.focus="+regexp.QuoteMeta(string(s))+"$", "-ginkgo.timeout=150s", "-ginkgo.json-report="+path,
		"-ginkgo.no-color", "-ginkgo.silence-skips", "-disable-log-dump")
	suite.Stdout, suite.Stderr = log, log
	// The exit code is 0 for a spec that skips itself too, so the report decides.
	var exit *exec.ExitError
	if err := suite.Run(); err != nil && !errors.As(err, &exit) {
		return err
	}
	state := stateCrashed
	reports, _ := readReport(path)
	if place := slices.IndexFunc(reports, func(it specReport) bool { return it.name() == s }); place >= 0 {
		state = reports[place].State
	}
	return os.WriteFile(s.stem(side)+".state", []byte(state), 0o644)
}

// state is Ginkgo's word for how its last run ended.
func (s spec) state(side string) string {
	state, err := os.ReadFile(s.stem(side) + ".state")
	if err != nil {
		return stateNotRun
	}
	return string(state)
}
