// Package e2e tests the real binary against a real server.
package e2e

import (
	"testing"

	"github.com/mqtd/mqtd/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }
