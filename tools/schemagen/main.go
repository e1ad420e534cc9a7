// Command schemagen adds one Kubernetes release to the protobuf schema table of kube-lookout-wire.
//
// It reflects over the Go API types, because the .proto files do not say which fields are
// pointers, omitted when empty, or flattened in JSON. It keeps what the table already has, since
// older servers still send the fields that a release retires. See ./regenerate.
package main

import (
	"fmt"
	"log"
	"os"
	"reflect"
	"runtime/debug"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	builtin "k8s.io/client-go/kubernetes/scheme"
	aggregator "k8s.io/kube-aggregator/pkg/client/clientset_generated/clientset/scheme"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: schemagen TABLE.rs")
	}
	scheme := runtime.NewScheme()
	groups := runtime.NewSchemeBuilder(
		builtin.AddToScheme, apiextensions.AddToScheme, aggregator.AddToScheme,
		admissionv1.AddToScheme, apidiscoveryv2.AddToScheme, metav1.AddMetaToScheme,
	)
	if err := groups.AddToScheme(scheme); err != nil {
		log.Fatal(err)
	}

	source, err := os.ReadFile(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	table := parseTable(string(source))
	table.releases[apiVersion()] = true
	types := describer{table, map[string]reflect.Type{}}
	for gvk, goType := range scheme.AllKnownTypes() {
		if isServedAsProtobuf(gvk.Version, gvk.Kind, goType) {
			table.kinds[fmt.Sprintf("(%q, %q, &%s)", gvk.GroupVersion(), gvk.Kind, types.add(goType))] = true
		}
	}
	if err := os.WriteFile(os.Args[1], table.render(), 0o644); err != nil {
		log.Fatal(err)
	}
}

// Every group registers the request options and the watch event; none of them is a response body.
func isServedAsProtobuf(version, kind string, goType reflect.Type) bool {
	_, marshals := reflect.PointerTo(goType).MethodByName("MarshalToSizedBuffer")
	return marshals && version != runtime.APIVersionInternal && kind != "WatchEvent" && !strings.HasSuffix(kind, "Options")
}

func apiVersion() string {
	build, _ := debug.ReadBuildInfo()
	return build.Deps[slices.IndexFunc(build.Deps, func(m *debug.Module) bool { return m.Path == "k8s.io/api" })].Version
}
