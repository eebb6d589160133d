package daemon

import (
	"context"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
)

// metrics count what this daemon did.
type metrics struct {
	registry            *prometheus.Registry
	refreshes, failures *prometheus.CounterVec
	duration            *prometheus.HistogramVec
	lateness            prometheus.Histogram
	// names are the tables that have series.
	names []string
}

func newMetrics() *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	add := promauto.With(registry)
	return &metrics{
		registry: registry,
		refreshes: add.NewCounterVec(prometheus.CounterOpts{
			Name: "mqtd_refreshes_total", Help: "Refreshes that this daemon finished.",
		}, []string{"table", "method"}),
		failures: add.NewCounterVec(prometheus.CounterOpts{
			Name: "mqtd_refresh_failures_total", Help: "Refreshes that this daemon tried and that failed.",
		}, []string{"table"}),
		duration: add.NewHistogramVec(prometheus.HistogramOpts{
			Name: "mqtd_refresh_duration_seconds", Help: "How long this daemon's refreshes took.",
			Buckets: []float64{0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 600},
		}, []string{"table"}),
		lateness: add.NewHistogram(prometheus.HistogramOpts{
			Name: "mqtd_schedule_lateness_seconds", Help: "From a due time until its refresh began, or the table was found idle.",
			Buckets: []float64{0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 60, 600},
		}),
	}
}

func (m *metrics) observe(run catalog.Run) {
	m.refreshes.WithLabelValues(run.Name, run.Method).Inc()
	m.duration.WithLabelValues(run.Name).Observe(run.FinishedAt.Sub(run.StartedAt).Seconds())
}

// follow drops the series of tables that are gone, and starts failures at 0 so that the first shows as a rise.
func (m *metrics) follow(all catalog.MQTs) {
	names := all.Names()
	for _, name := range m.names {
		if labels := (prometheus.Labels{"table": name}); !slices.Contains(names, name) {
			m.refreshes.DeletePartialMatch(labels)
			m.failures.Delete(labels)
			m.duration.Delete(labels)
		}
	}
	for _, name := range names {
		m.failures.WithLabelValues(name)
	}
	m.names = names
}

var (
	upDesc        = prometheus.NewDesc("mqtd_database_up", "Whether the tables' states could be read for this scrape.", nil, nil)
	stateDesc     = prometheus.NewDesc("mqtd_table_state", "1 for the state that mqtd status shows.", []string{"table", "state"}, nil)
	pendingDesc   = prometheus.NewDesc("mqtd_pending_changes", "Captured changes that no refresh has taken yet.", []string{"table"}, nil)
	walDesc       = prometheus.NewDesc("mqtd_wal_held_bytes", "WAL that the server keeps for the replication slot.", nil, nil)
	stalenessDesc = prometheus.NewDesc("mqtd_staleness_seconds", "Time since the table was last known to equal its query.", []string{"table"}, nil)
	lagDesc       = prometheus.NewDesc("mqtd_lag_seconds", "The most that the table can be behind the base tables, through any stack.", []string{"table"}, nil)
	targetLagDesc = prometheus.NewDesc("mqtd_target_lag_seconds", "The table's --lag.", []string{"table"}, nil)
	bytesDesc     = prometheus.NewDesc("mqtd_size_bytes", "The size of the table, of its hidden state, or of the logs that it reads.", []string{"table", "part"}, nil)
)

// statusCollector reads the tables' states at each scrape, so they cost nothing while no one asks.
type statusCollector struct{ *daemon }

// Describe implements prometheus.Collector.
func (statusCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{upDesc, stateDesc, pendingDesc, walDesc, stalenessDesc, lagDesc, targetLagDesc, bytesDesc} {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (c statusCollector) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		if metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...); err == nil {
			out <- metric
		}
	}
	if !c.polling.Load() {
		gauge(upDesc, 0)
		return
	}
	statuses, err := c.statuses()
	if err != nil {
		c.log.trouble("could not read the tables' states", err)
		gauge(upDesc, 0)
		return
	}
	gauge(upDesc, 1)
	if i := slices.IndexFunc(statuses, func(s catalog.Status) bool { return s.WALBytes != nil }); i >= 0 {
		gauge(walDesc, float64(*statuses[i].WALBytes))
	}
	for _, s := range statuses {
		gauge(stateDesc, 1, s.Name, s.State)
		if s.PendingChanges != nil {
			gauge(pendingDesc, float64(*s.PendingChanges), s.Name)
		}
		if s.LastSuccess != nil {
			gauge(stalenessDesc, staleness(s).Seconds(), s.Name)
		}
		if s.Lag != nil {
			gauge(lagDesc, *s.Lag, s.Name)
		}
		if s.TargetLag != nil {
			gauge(targetLagDesc, *s.TargetLag, s.Name)
		}
		for part, bytes := range map[string]*int64{"table": s.TableBytes, "state": s.StateBytes, "log": s.LogBytes} {
			if bytes != nil {
				gauge(bytesDesc, float64(*bytes), s.Name, part)
			}
		}
	}
}

func (c statusCollector) statuses() ([]catalog.Status, error) {
	// Less than the ten seconds that Prometheus allows a scrape by default.
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	all, err := catalog.Load(ctx, c.db)
	if err != nil {
		return nil, err
	}
	return catalog.Statuses(ctx, c.db, slices.DeleteFunc(all, func(m *catalog.MQT) bool { return !m.Published || m.Relation == "" }))
}

func staleness(s catalog.Status) time.Duration {
	if s.Realtime && s.State != "broken" || s.Refresh != string(config.RefreshDeferred) && (s.Detail == nil || s.State == "late") {
		return 0
	}
	return max(time.Since(*s.LastSuccess), 0)
}
