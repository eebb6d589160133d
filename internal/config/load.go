package config

import (
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/viper"
)

// maxConfigSize leaves room for thousands of tables, and stops a dump named by mistake.
const maxConfigSize = 8 * mebibyte

// Load reads and checks a config file. Its error names every faulty entry and holds no password.
// For a missing file, errors.Is(err, fs.ErrNotExist) is true.
func Load(path string) (Config, error) {
	text, err := readText(path, maxConfigSize)
	if err != nil {
		return Config{}, redacted{err}
	}
	config, err := parse(text, filepath.Dir(path))
	if err != nil {
		// Not wrapped: a missing query file must not pass for a missing config file.
		return Config{}, redacted{errors.New(path + ": " + strings.ReplaceAll(err.Error(), "\n", "\n"+path+": "))}
	}
	return config, nil
}

// file is the top level as written. Entries are decoded one by one, so that errors can name them.
type file struct {
	DatabaseURL string     `yaml:"database_url"`
	Listen      string     `yaml:"listen"`
	Console     string     `yaml:"console"`
	MaxParallel string     `yaml:"max_parallel"`
	Tables      []rawEntry `yaml:"tables"`
	Feeds       []rawEntry `yaml:"feeds"`
	Inlets      []rawEntry `yaml:"inlets"`
}

func parse(text, folder string) (Config, error) {
	if err := checkDocument(text); err != nil {
		return Config{}, err
	}
	reader := viper.New()
	reader.SetConfigType("yaml")
	if err := reader.ReadConfig(strings.NewReader(text)); err != nil {
		return Config{}, yamlError(errors.Unwrap(err))
	}
	top, err := decode[file](reader.AllSettings())
	if err != nil {
		return Config{}, err
	}

	config := Config{DatabaseURL: top.DatabaseURL, Listen: top.Listen, Console: top.Console}
	var parallelErr, tablesErr, feedsErr, inletsErr error
	config.MaxParallel, parallelErr = parseMaxParallel(top.MaxParallel)
	config.Tables, tablesErr = entries("table", top.Tables, func(e tableEntry) (Table, error) { return e.check(folder) })
	config.Feeds, feedsErr = entries("feed", top.Feeds, func(e feedEntry) (Feed, error) { return e.check(folder) })
	config.Inlets, inletsErr = entries("inlet", top.Inlets, inletEntry.check)
	if err := errors.Join(checkListen(top.Listen), parallelErr, tablesErr, feedsErr, inletsErr); err != nil {
		return Config{}, err
	}
	return config, errors.Join(checkDuplicates(config), checkCycles(config.Tables))
}

// entries decodes and checks a list, going on past a faulty entry.
func entries[Written, Checked any](kind string, list []rawEntry, check func(Written) (Checked, error)) ([]Checked, error) {
	var all []Checked
	var faults []error
	for i, raw := range list {
		var checked Checked
		written, err := decode[Written](raw)
		if err == nil {
			checked, err = check(written)
		}
		if err != nil {
			label := "number " + strconv.Itoa(i+1)
			if name, ok := raw["name"].(string); ok && strings.TrimSpace(name) != "" {
				label = name
			}
			faults = append(faults, fmt.Errorf("%s %s: %s", kind, label, strings.ReplaceAll(err.Error(), "\n", "; ")))
		}
		all = append(all, checked)
	}
	return all, errors.Join(faults...)
}

func parseMaxParallel(text string) (int, error) {
	if text == "" {
		return 0, nil
	}
	number, err := strconv.Atoi(text)
	if err != nil || number < 1 {
		return 0, errors.New("max_parallel must be a whole number, 1 or more")
	}
	return number, nil
}

func checkListen(address string) error {
	if address == "" {
		return nil
	}
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return errors.New("listen must be a host and port, such as 127.0.0.1:9188")
	}
	return nil
}
