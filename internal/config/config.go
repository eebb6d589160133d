// Package config reads config.yaml and query files into checked structs, and renders entries back.
// It knows no database: whether a name exists, or options suit a query, is for its callers.
package config

import "time"

// Config is a checked config file. The settings are zero where the file leaves them out.
type Config struct {
	DatabaseURL string
	Listen      string
	Console     string
	MaxParallel int
	Tables      []Table
	Feeds       []Feed
	Inlets      []Inlet
}

// Table declares a materialized query table. Names are spelled as in SQL, and defaults are filled in.
type Table struct {
	Name     string
	Query    string
	Refresh  Refresh
	Method   Method
	Realtime bool
	Capture  Capture
	// Schedule is empty, or text that schedule.Parse accepts. A target lag is one kind of schedule.
	Schedule string
	// DependsOn may name tables that the file does not declare.
	DependsOn   []string
	Timeout     time.Duration
	Timezone    string
	InsertsOnly bool
	NoData      bool
	// Freeze and Expire are conditions on its columns, or empty.
	Freeze, Expire string
	// Indexes are only for apply and export.
	Indexes []Index
	// CreateIndexes, like NoData, asks for work and is not kept with the table.
	CreateIndexes bool
}

// Feed declares a query that runs over each batch of inserted rows.
type Feed struct {
	Name     string
	Query    string
	To       string
	From     string
	Backfill bool
	OnError  OnError
}

// Inlet declares a table that hands its rows to feeds and keeps none.
type Inlet struct {
	Name string
	// Columns is a column list as in CREATE TABLE.
	Columns string
}

// Refresh says when a table is brought up to date.
type Refresh string

// The values of Refresh, the default first.
const (
	RefreshDeferred  Refresh = "deferred"
	RefreshImmediate Refresh = "immediate"
	RefreshCommit    Refresh = "commit"
)

// Method says how a table is brought up to date.
type Method string

// The values of Method, the default first.
const (
	MethodAuto        Method = "auto"
	MethodIncremental Method = "incremental"
	MethodComplete    Method = "complete"
	MethodAppend      Method = "append"
)

// Capture says how changes to sources are noticed.
type Capture string

// The values of Capture, the default first.
const (
	CaptureTrigger Capture = "trigger"
	CaptureLogical Capture = "logical"
)

// OnError says what a feed does with a batch that its query fails on.
type OnError string

// The values of OnError, the default first.
const (
	OnErrorFail OnError = "fail"
	OnErrorKeep OnError = "keep"
)
