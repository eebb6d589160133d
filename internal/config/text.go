package config

import (
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	mebibyte = 1 << 20
	// maxQuerySize is far above any query that people write, and stops a dump named by mistake.
	maxQuerySize = mebibyte
)

// ReadQueryFile reads a query of up to 1 MiB, saved as UTF-8 or as UTF-16 with a byte order mark.
// Lines end in LF; nothing is trimmed, so positions in errors match the file.
func ReadQueryFile(path string) (string, error) {
	text, err := readText(path, maxQuerySize)
	if err != nil {
		return "", err
	}
	if strings.TrimSpace(text) == "" {
		return "", fmt.Errorf("%s is empty", path)
	}
	return text, nil
}

func readText(path string, limit int) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if err != nil {
		return "", err
	}
	if len(data) > limit {
		return "", fmt.Errorf("%s is larger than the limit of %d MiB", path, limit/mebibyte)
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	text := strings.ReplaceAll(string(data), "\r\n", "\n")
	for i, line := range strings.Split(text, "\n") {
		// A zero byte is valid UTF-8, but here it means UTF-16 with no mark, or no text at all.
		if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return "", fmt.Errorf("%s: line %d is not valid UTF-8 text; save the file as UTF-8", path, i+1)
		}
	}
	return text, nil
}
