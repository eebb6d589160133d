package lifecycle_test

import (
	"testing"

	"github.com/mqtd/mqtd/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }
