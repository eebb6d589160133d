package config

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-viper/mapstructure/v2"
)

// rawEntry is a YAML mapping as viper hands it over, with keys in lower case.
type rawEntry map[string]any

// decode fills a struct by its yaml tags, and refuses other keys.
func decode[T any](raw rawEntry) (T, error) {
	var result T
	for _, key := range slices.Sorted(maps.Keys(raw)) {
		if err := checkKey[T](key); err != nil {
			return result, err
		}
	}
	decoder, err := mapstructure.NewDecoder(&mapstructure.DecoderConfig{Result: &result, TagName: "yaml", DecodeHook: convert})
	if err != nil {
		return result, err
	}
	err = decoder.Decode(raw)
	if fault, ok := errors.AsType[*mapstructure.DecodeError](err); ok {
		err = fmt.Errorf("%s %w", fault.Name(), fault.Unwrap())
	}
	return result, err
}

func checkKey[T any](key string) error {
	var known []string
	for field := range reflect.TypeFor[T]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		known = append(known, name)
	}
	if slices.Contains(known, key) {
		return nil
	}
	return fmt.Errorf("unknown key %s (known keys: %s)", quoteKey(key), strings.Join(known, ", "))
}

var plainKey = regexp.MustCompile(`^[\pL\pN_. -]*$`)

// quoteKey hides a key that is no plain word: a mistyped line can turn a URL into a key.
func quoteKey(key string) string {
	if utf8.RuneCountInString(key) <= 40 && plainKey.MatchString(key) {
		return strconv.Quote(key)
	}
	return `"..."`
}

// convert allows the few spellings that YAML users expect. Its errors never repeat the value.
func convert(from, to reflect.Value) (any, error) {
	text := strings.TrimSpace(fmt.Sprint(from.Interface()))
	switch {
	case to.Kind() == reflect.Bool:
		return parseBool(text)
	case to.Kind() == reflect.String:
		// A number goes on as text, so that "timeout: 30" is told that it lacks a unit.
		if from.Kind() != reflect.String && !from.CanInt() && !from.CanFloat() {
			return nil, errors.New("must be text")
		}
		return text, nil
	case to.Type() == reflect.TypeFor[[]string]() && from.Kind() == reflect.String:
		return []string{text}, nil
	case to.Kind() == reflect.Slice && from.Kind() != reflect.Slice:
		return nil, errors.New(`must be a list, each item starting with "- "`)
	case to.Kind() == reflect.Map && from.Kind() != reflect.Map:
		return nil, errors.New(`must be an entry with keys, such as "name:"`)
	}
	return from.Interface(), nil
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, errors.New("must be true or false")
}
