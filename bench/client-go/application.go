package main

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Application is the custom resource as a typed struct, which is smaller and quicker than Unstructured.
type Application struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Project    string `json:"project"`
		Repository string `json:"repository"`
		Path       string `json:"path"`
		Prune      bool   `json:"prune"`
		Retries    int32  `json:"retries"`
		Parameters []struct {
			Name  string `json:"name"`
			Value string `json:"value"`
		} `json:"parameters"`
	} `json:"spec"`

	Status struct {
		Revision   string             `json:"revision"`
		Images     []string           `json:"images"`
		Conditions []metav1.Condition `json:"conditions"`
		Resources  []struct {
			APIVersion string `json:"apiVersion"`
			Kind       string `json:"kind"`
			Name       string `json:"name"`
			Namespace  string `json:"namespace"`
			Health     string `json:"health"`
		} `json:"resources"`
		History []struct {
			ID         int32  `json:"id"`
			Revision   string `json:"revision"`
			DeployedAt string `json:"deployedAt"`
		} `json:"history"`
	} `json:"status"`
}

// ApplicationList is a page of Applications.
type ApplicationList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Application `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (a *Application) DeepCopyObject() runtime.Object {
	out := *a
	a.ObjectMeta.DeepCopyInto(&out.ObjectMeta)
	out.Spec.Parameters = slices.Clone(a.Spec.Parameters)
	out.Status.Images = slices.Clone(a.Status.Images)
	out.Status.Conditions = slices.Clone(a.Status.Conditions)
	out.Status.Resources = slices.Clone(a.Status.Resources)
	out.Status.History = slices.Clone(a.Status.History)
	return &out
}

// DeepCopyObject implements runtime.Object.
func (l *ApplicationList) DeepCopyObject() runtime.Object {
	out := ApplicationList{TypeMeta: l.TypeMeta, ListMeta: *l.ListMeta.DeepCopy()}
	for i := range l.Items {
		out.Items = append(out.Items, *l.Items[i].DeepCopyObject().(*Application))
	}
	return &out
}
