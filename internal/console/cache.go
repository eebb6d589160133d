package console

import (
	"context"
	"maps"
	"sync"
	"time"
)

// cache keeps the page's share of the server small, however many browsers are open: reads take turns,
// and one that took long is kept longer.
type cache[Key comparable, Value any] struct {
	keep    time.Duration
	mu      sync.Mutex
	entries map[Key]cached[Value]
}

type cached[Value any] struct {
	value Value
	until time.Time
}

func (c *cache[Key, Value]) get(ctx context.Context, key Key, read func() (Value, error)) (value Value, err error) {
	const restPerWork, longestRest = 4, 10 * time.Second
	c.mu.Lock()
	defer c.mu.Unlock()
	started := time.Now()
	maps.DeleteFunc(c.entries, func(_ Key, entry cached[Value]) bool { return started.After(entry.until) })
	if entry, found := c.entries[key]; found {
		return entry.value, nil
	} else if ctx.Err() != nil {
		return value, ctx.Err()
	}
	if value, err = read(); err != nil {
		return value, err
	}
	if c.entries == nil {
		c.entries = map[Key]cached[Value]{}
	}
	c.entries[key] = cached[Value]{value, time.Now().Add(max(c.keep, min(restPerWork*time.Since(started), longestRest)))}
	return value, nil
}
