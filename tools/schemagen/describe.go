package main

import (
	"encoding/json"
	"fmt"
	"log"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The deserializer keeps a fixed stack of this many enclosing messages.
const maxFlattenDepth = 2

// Types with a JSON form of their own, which the deserializer implements by hand.
var specialTypes = map[string]string{
	"v1.Time":              "Time",
	"v1.MicroTime":         "MicroTime",
	"resource.Quantity":    "Quantity",
	"intstr.IntOrString":   "IntOrString",
	"runtime.RawExtension": "Json",
	"v1.FieldsV1":          "Json",
	"v1.JSON":              "Json",
	"v1beta1.JSON":         "Json",
}

var scalarTypes = map[reflect.Kind]string{
	reflect.Bool: "Bool", reflect.Int32: "Int", reflect.Int64: "Int", reflect.Float64: "Double", reflect.String: "Text",
}

var jsonMarshaler = reflect.TypeFor[json.Marshaler]()

// describer writes Go types into a table.
type describer struct {
	table *table
	seen  map[string]reflect.Type
}

// add describes a struct and all that it reaches, and returns the name of its Rust static.
func (d describer) add(goType reflect.Type) string {
	static := staticName(goType)
	if seen, ok := d.seen[static]; ok {
		if seen != goType {
			log.Fatalf("%v and %v are both named %s", seen, goType, static)
		}
		return static
	}
	if flattenDepth(goType) > maxFlattenDepth {
		log.Fatalf("%v flattens more than %d levels", goType, maxFlattenDepth)
	}
	d.seen[static] = goType
	message := d.table.message(static, goType.Name())
	for field := range goType.Fields() {
		if number, ok := protobufNumber(goType, field); ok {
			message.setField(number, d.describeField(number, field))
		}
	}
	return static
}

func (d describer) describeField(number int, field reflect.StructField) string {
	if isFlattened(field) {
		return fmt.Sprintf("flattened(%d, &%s)", number, d.add(dereference(field.Type)))
	}
	options := strings.Split(field.Tag.Get("json"), ",")
	omitEmpty, omitZero := slices.Contains(options[1:], "omitempty"), slices.Contains(options[1:], "omitzero")
	shape, value := "kept", field.Type
	switch kind := value.Kind(); {
	case kind == reflect.Map:
		shape, value = "map", value.Elem()
	case kind == reflect.Slice && !isBytes(value) && !isTextList(value):
		shape, value = "repeated", value.Elem()
	case kind == reflect.Pointer:
	case omitZero, omitEmpty && kind != reflect.Struct:
		shape = "omit_zero"
	}
	return fmt.Sprintf("%s(%d, %q, %s)", shape, number, options[0], d.describeType(dereference(value)))
}

func (d describer) describeType(goType reflect.Type) string {
	if special, ok := specialTypes[goType.String()]; ok {
		return special
	}
	switch goType.Name() {
	case "JSONSchemaPropsOrArray":
		return fmt.Sprintf("SchemaOrSchemas(&%s)", d.add(goType.Field(0).Type.Elem()))
	case "JSONSchemaPropsOrStringArray":
		return fmt.Sprintf("SchemaOrTexts(&%s)", d.add(goType.Field(0).Type.Elem()))
	case "JSONSchemaPropsOrBool":
		return fmt.Sprintf("SchemaOrBool(&%s)", d.add(goType.Field(1).Type.Elem()))
	}
	if reflect.PointerTo(goType).Implements(jsonMarshaler) {
		log.Fatalf("%v has a JSON form of its own, which the deserializer must learn", goType)
	}
	if scalar, ok := scalarTypes[goType.Kind()]; ok {
		return scalar
	}
	switch {
	case isBytes(goType):
		return "Bytes"
	case isTextList(goType):
		return "TextList"
	case goType.Kind() != reflect.Struct:
		log.Fatalf("%v has no protobuf form that the deserializer knows", goType)
	}
	return fmt.Sprintf("Nested(&%s)", d.add(goType))
}

func protobufNumber(owner reflect.Type, field reflect.StructField) (int, bool) {
	if field.Name == "TypeMeta" || field.Tag.Get("json") == "-" {
		return 0, false
	}
	parts := strings.Split(field.Tag.Get("protobuf"), ",")
	if len(parts) < 2 {
		log.Fatalf("%v.%s is in JSON but not in protobuf", owner, field.Name)
	}
	number, err := strconv.Atoi(parts[1])
	if err != nil {
		log.Fatalf("%v.%s: %v", owner, field.Name, err)
	}
	return number, true
}

func isFlattened(field reflect.StructField) bool {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	return field.Anonymous && name == ""
}

func flattenDepth(goType reflect.Type) (depth int) {
	for field := range goType.Fields() {
		if isFlattened(field) && field.Name != "TypeMeta" {
			depth = max(depth, 1+flattenDepth(dereference(field.Type)))
		}
	}
	return depth
}

func isBytes(goType reflect.Type) bool {
	return goType.Kind() == reflect.Slice && goType.Elem().Kind() == reflect.Uint8
}

// A named list of strings that marshals itself is wrapped in a message of its own.
func isTextList(goType reflect.Type) bool {
	_, marshals := goType.MethodByName("MarshalToSizedBuffer")
	return marshals && goType.Kind() == reflect.Slice && goType.Elem().Kind() == reflect.String
}

func dereference(goType reflect.Type) reflect.Type {
	if goType.Kind() == reflect.Pointer {
		return goType.Elem()
	}
	return goType
}

var wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])`)

// staticName turns k8s.io/api/core/v1.PodSpec into CORE_V1_POD_SPEC.
func staticName(goType reflect.Type) string {
	path := strings.Split(goType.PkgPath(), "/")
	words := append(path[len(path)-2:], wordStart.ReplaceAllString(goType.Name(), "${1}_${2}"))
	return strings.ToUpper(strings.Join(words, "_"))
}
