package main

import (
	"encoding/json"
	"fmt"
	"log"
	"reflect"
	"slices"
	"strings"
)

// Types with a JSON form of their own.
var specialTypes = map[string]string{
	"v1.Time":              "Time",
	"v1.MicroTime":         "MicroTime",
	"resource.Quantity":    "Quantity",
	"intstr.IntOrString":   "IntOrString",
	"runtime.RawExtension": "JSON",
	"v1.FieldsV1":          "JSON",
	"v1.JSON":              "JSON",
}

type describer struct {
	schemas   map[string]schema
	described map[string]string
}

// add describes a struct and all that it reaches, and returns its name in the table. A field that overrides the
// struct's map type gets a copy of the struct.
func (d describer) add(goType reflect.Type, mapType string) string {
	path := strings.Split(goType.PkgPath(), "/")
	name := strings.Join(append(path[len(path)-2:], goType.Name()), ".")
	openAPI, ok := d.schemas[openAPIName(goType)]
	if !ok {
		log.Fatalf("%s is not in the OpenAPI documents", name)
	}
	atomic := openAPI.MapType == "atomic"
	if mapType != "" && (mapType == "atomic") != atomic {
		name, atomic = mapType+"."+name, !atomic
	}
	if _, ok := d.described[name]; !ok {
		d.described[name] = ""
		header := "type " + name
		if atomic {
			header += " atomic"
		}
		d.described[name] = header + "\n" + d.describeFields(goType, openAPI)
	}
	return name
}

func (d describer) describeFields(goType reflect.Type, openAPI schema) (lines string) {
	for field := range goType.Fields() {
		tag := strings.Split(field.Tag.Get("json"), ",")
		if field.Anonymous && tag[0] == "" {
			lines += d.describeFields(field.Type, openAPI)
			continue
		}
		property, ok := openAPI.Properties[tag[0]]
		if !ok {
			log.Fatalf("%v.%s is not in the OpenAPI documents", goType, field.Name)
		}
		words := []string{tag[0], presence(field.Type, tag[1:]), d.describeType(field.Type, property.MapType)}
		lines += "  " + strings.Join(append(words, d.mergeOptions(field, property)...), " ") + "\n"
	}
	return lines
}

func presence(goType reflect.Type, options []string) string {
	omitEmpty := slices.Contains(options, "omitempty")
	switch kind := goType.Kind(); {
	case kind == reflect.Pointer && omitEmpty:
		return "optional"
	case kind == reflect.Pointer:
		return "nullable"
	case slices.Contains(options, "omitzero"), omitEmpty && kind != reflect.Struct:
		return "omitempty"
	}
	return "always"
}

func (d describer) mergeOptions(field reflect.StructField, property schema) (options []string) {
	switch kind := field.Type.Kind(); {
	case kind == reflect.Map && property.MapType == "atomic":
		options = append(options, "atomic")
	case kind == reflect.Slice && property.ListType == "set":
		options = append(options, "set")
	case kind == reflect.Slice && property.ListType == "map":
		defaults := map[string]any{}
		for _, key := range property.ListKeys {
			defaults[key] = d.schemas[openAPIName(field.Type.Elem())].Properties[key].Default
		}
		encoded, _ := json.Marshal(defaults)
		options = append(options, "keys="+string(encoded))
	}
	// A server obeys $retainKeys wherever a patch has it, so the retainKeys strategy matters only to clients.
	strategies := strings.Split(field.Tag.Get("patchStrategy"), ",")
	if slices.Contains(strategies, "merge") {
		options = append(options, "merge="+field.Tag.Get("patchMergeKey"))
	} else if slices.Contains(strategies, "replace") {
		options = append(options, "replace")
	}
	return options
}

func (d describer) describeType(goType reflect.Type, mapType string) string {
	if special, ok := specialTypes[goType.String()]; ok {
		return special
	}
	if strings.HasPrefix(goType.Name(), "JSONSchemaPropsOr") {
		props, _ := goType.FieldByName("Schema")
		return "or:" + d.describeType(props.Type, "")
	}
	if reflect.PointerTo(goType).Implements(reflect.TypeFor[json.Marshaler]()) {
		log.Fatalf("%v has a JSON form of its own, which the server must learn", goType)
	}
	switch kind := goType.Kind(); kind {
	case reflect.Pointer:
		return d.describeType(goType.Elem(), mapType)
	case reflect.Struct:
		return d.add(goType, mapType)
	case reflect.Map:
		return "map:" + d.describeType(goType.Elem(), "")
	case reflect.Slice:
		if goType.Elem().Kind() == reflect.Uint8 {
			return "bytes"
		}
		return "list:" + d.describeType(goType.Elem(), "")
	case reflect.Bool, reflect.Int32, reflect.Int64, reflect.Float64, reflect.String:
		return fmt.Sprint(kind)
	}
	log.Fatalf("%v has no form in the table", goType)
	return ""
}
