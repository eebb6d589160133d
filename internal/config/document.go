package config

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// checkDocument refuses what viper would drop in silence: a second document,
// keys that differ only in case, and unknown keys with no value.
func checkDocument(text string) error {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	var root *yaml.Node
	for first := true; ; first = false {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return yamlError(err)
		}
		if content := document.Content[0]; content.Tag != "!!null" {
			if !first {
				return fmt.Errorf(`line %d: a second YAML document starts here; remove the "---"`, document.Line)
			}
			root = content
		}
	}
	if root == nil {
		return nil
	}
	if root.Kind != yaml.MappingNode {
		return fmt.Errorf(`line %d: expected "key: value", with a space after the colon`, root.Line)
	}
	for i := 0; i < len(root.Content); i += 2 {
		if err := checkKey[file](strings.ToLower(root.Content[i].Value)); err != nil {
			return fmt.Errorf("line %d: %w", root.Content[i].Line, err)
		}
	}
	return checkRepeatedKeys(root)
}

func checkRepeatedKeys(node *yaml.Node) error {
	seen := map[string]int{}
	for i, child := range node.Content {
		if node.Kind == yaml.MappingNode && i%2 == 0 {
			key := strings.ToLower(child.Value)
			if line, repeated := seen[key]; repeated {
				return fmt.Errorf("line %d: key %s was already given on line %d", child.Line, quoteKey(key), line)
			}
			seen[key] = child.Line
		}
		if err := checkRepeatedKeys(child); err != nil {
			return err
		}
	}
	return nil
}

// syntaxError matches the parser's messages that quote nothing from the file.
var syntaxError = regexp.MustCompile(`^yaml: (line \d+: .*|(?:found|did not find|mapping|block|control) .*)$`)

// yamlError withholds the other messages, whose excerpts could be part of a password.
func yamlError(err error) error {
	if match := syntaxError.FindStringSubmatch(fmt.Sprint(err)); match != nil {
		return fmt.Errorf(`not valid YAML: %s (quote a value that holds ": " or starts with * or @, as cron lines do)`, match[1])
	}
	return errors.New("not valid YAML: quote any value that starts with *, &, ! or {")
}
