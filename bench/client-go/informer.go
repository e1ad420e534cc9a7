package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

var applicationVersion = schema.GroupVersion{Group: "bench.example", Version: "v1"}

// newInformer builds what a generated informer factory would, without linking the other API groups.
func newInformer(options settings) cache.SharedIndexInformer {
	lister := cache.NewListWatchFromClient(newClient(options), options.Resource, "", fields.Everything())
	if list := lister.ListWithContextFunc; options.List == "paged" || options.List == "whole" {
		lister.ListWithContextFunc = func(ctx context.Context, asked metav1.ListOptions) (runtime.Object, error) {
			asked.ResourceVersion = ""
			if options.List == "whole" {
				asked.Limit = 0
			}
			return list(ctx, asked)
		}
	}
	example := map[string]runtime.Object{"pods": &corev1.Pod{}, "secrets": &corev1.Secret{}, "applications": &Application{}}
	informer := cache.NewSharedIndexInformer(
		cache.ToListWatcherWithWatchListSemantics(lister, withoutStreaming(options.List != "streaming")),
		example[options.Resource], 0, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	if options.Strip {
		check(informer.SetTransform(func(object any) (any, error) {
			if meta, ok := object.(metav1.Object); ok {
				meta.SetManagedFields(nil)
			}
			return object, nil
		}))
	}
	return informer
}

type withoutStreaming bool

func (w withoutStreaming) IsWatchListSemanticsUnSupported() bool { return bool(w) }

func newClient(options settings) *rest.RESTClient {
	scheme := runtime.NewScheme()
	check(corev1.AddToScheme(scheme))
	scheme.AddKnownTypes(applicationVersion, &Application{}, &ApplicationList{})
	metav1.AddToGroupVersion(scheme, applicationVersion)

	config := must(clientcmd.BuildConfigFromFlags("", options.Kubeconfig))
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	// On loopback, both of these would only slow it down.
	config.QPS, config.DisableCompression = -1, true
	if options.Resource == "applications" {
		config.APIPath, config.GroupVersion = "/apis", &applicationVersion
	} else {
		config.APIPath, config.GroupVersion = "/api", &corev1.SchemeGroupVersion
		config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	}
	return must(rest.RESTClientFor(config))
}
