package config

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestReadQueryFile(t *testing.T) {
	const clean, saved = "SELECT 'é'\nFROM t;\n", "SELECT 'é'\r\nFROM t;\r\n"
	files := []string{clean, saved, "\uFEFF" + saved}
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		wide, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(saved)
		must(t, err)
		files = append(files, wide)
	}
	for _, file := range files {
		if got, err := ReadQueryFile(write(t, file)); err != nil || got != clean {
			t.Errorf("%q: got %q, %v", file, got, err)
		}
	}
	_, err := ReadQueryFile(write(t, strings.Repeat("x", maxQuerySize)))
	must(t, err)
}

func TestReadQueryFileRefuses(t *testing.T) {
	for file, want := range map[string]string{
		"":                                  "is empty",
		"\uFEFF\r\n":                        "is empty",
		"SELECT\n'\xe9'":                    "line 2 is not valid UTF-8",
		"\uFEFFSELECT '\xe9'":               "line 1 is not valid UTF-8",
		"S\x00E\x00":                        "line 1 is not valid UTF-8",
		strings.Repeat("x", maxQuerySize+1): "limit of 1 MiB",
	} {
		if _, err := ReadQueryFile(write(t, file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q: got %v, want %q", file, err, want)
		}
	}
}
