// Package mqtd holds the text of all that mqtd installs in a database.
package mqtd

import (
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"io/fs"
	"strings"
	"sync"
)

// Sources are the shared routines, and the Go that generates the code of each MQT and feed.
//
//go:embed citus/*.go citus/*.sql deferred/*.go deferred/*.sql immediate/*.go immediate/*.sql staging/*.go staging/*.sql staging/wal/*.sql
//go:embed planner/*.go planner/*.sql planner/internal/*/*.go planner/schema/*.go internal/sqltext/*.go
//go:embed internal/catalog/*.go internal/catalog/*.sql internal/install/*.go internal/install/*.sql
//go:embed internal/feed/*.go internal/feed/*.sql internal/lifecycle/*.sql internal/report/*.sql internal/subscriber/*.sql
var Sources embed.FS

// Generator is a hash of the Sources. A binary with another one may generate other code, so it plans each
// MQT again to find out. Unlike a version number, it cannot be forgotten when a template changes.
var Generator = sync.OnceValue(func() string {
	hash := sha256.New()
	// Reading embedded files cannot fail.
	_ = fs.WalkDir(Sources, ".", func(path string, entry fs.DirEntry, _ error) error {
		if !entry.IsDir() && !strings.HasSuffix(path, "_test.go") {
			text, _ := Sources.ReadFile(path)
			hash.Write(text)
		}
		return nil
	})
	return hex.EncodeToString(hash.Sum(nil))
})
