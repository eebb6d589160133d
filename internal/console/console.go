// Package console is the daemon's web page. It only reads, and shows no row of any table.
//
// The server renders all of it, graph and chart included. A short script fetches the same address again and
// patches in what has changed, so there is nothing to build, and nothing is loaded from elsewhere.
package console

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"html/template"
	"net/http"
	"net/url"
	"time"

	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/report"
)

//go:embed assets pages
var files embed.FS

// readTime bounds the reading of the database for one page.
const readTime = 15 * time.Second

var errNoDatabase = errors.New("the daemon cannot reach the database, and keeps trying")

type console struct {
	// database returns nil while it is out of reach.
	database  func() *pg.DB
	templates *template.Template
	snapshots cache[struct{}, *snapshot]
	advice    cache[string, []string]
}

// New returns the handler of the page. Without a token it answers only to the names of this machine's loopback.
func New(database func() *pg.DB, token string) http.Handler {
	c, words := &console{database: database}, wording{quotesValues: token != ""}
	c.snapshots.keep, c.advice.keep = time.Second, 30*time.Second
	c.templates = template.Must(template.New("").Funcs(template.FuncMap{
		"bytes": report.BytesText, "milliseconds": func(ms float64) string { return report.SecondsText(ms / 1000) },
		"seconds": report.SecondsText, "link": tableLink, "error": words.error, "reason": words.reason, "trouble": words.trouble,
	}).ParseFS(files, "pages/*.html"))
	mux := http.NewServeMux()
	mux.Handle("GET /assets/{file}", http.FileServerFS(files))
	mux.HandleFunc("GET /{$}", c.page(c.overview))
	mux.HandleFunc("GET /table", c.page(c.table))
	return guard(mux, token)
}

// view is what the templates get. One of Overview, Table and Problem is set.
type view struct {
	Title    string
	Database string
	ReadAt   time.Time
	Overview *overview
	Table    *tablePage
	Problem  string
	status   int
}

func (c *console) page(fill func(context.Context, *pg.DB, *snapshot, url.Values) (view, error)) http.HandlerFunc {
	read := func(r *http.Request) (view, error) {
		db := c.database()
		if db == nil {
			return view{}, errNoDatabase
		}
		ctx, cancel := context.WithTimeout(r.Context(), readTime)
		defer cancel()
		s, err := c.snapshots.get(ctx, struct{}{}, func() (*snapshot, error) { return readSnapshot(ctx, db) })
		if err != nil {
			return view{}, err
		}
		v, err := fill(ctx, db, s, r.URL.Query())
		v.Database, v.ReadAt = s.database, s.readAt
		return v, err
	}
	return func(w http.ResponseWriter, r *http.Request) {
		v, err := read(r)
		if err != nil {
			v = view{Title: "Cannot read the database", Problem: headline(pg.Message(err)), status: http.StatusServiceUnavailable}
		}
		var page bytes.Buffer
		if err := c.templates.ExecuteTemplate(&page, "layout.html", v); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.WriteHeader(max(v.status, http.StatusOK))
		_, _ = page.WriteTo(w) // The browser has gone.
	}
}

// tableLink is relative, so that the page works under any path of a proxy.
func tableLink(name string) string { return "table?name=" + url.QueryEscape(name) }
