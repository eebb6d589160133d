package e2e

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/mqtd/mqtd/internal/browser"
	"github.com/mqtd/mqtd/internal/pgtest"
)

func startConsole(t *testing.T, db *pgtest.DB) (_ sidecar, url string) {
	t.Helper()
	d := startSidecar(t, db, "--console", "127.0.0.1:0")
	d.waitFor(t, "/readyz", http.StatusOK, "ok")
	return d, regexp.MustCompile(`web page" url=(\S+)`).FindStringSubmatch(d.Stderr())[1]
}

// texts is JavaScript for the texts of the elements that a selector finds.
func texts(selector string) string {
	return fmt.Sprintf("[...document.querySelectorAll(%q)].map(e => e.textContent.trim()).join('|')", selector)
}

func TestConsoleInABrowser(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	const odd = `"<img src=x onerror=alert(1)> &#?""Ü"`
	db.Exec(t, daemonSales+`
		CREATE TABLE stores (id int PRIMARY KEY, region text, code text); INSERT INTO stores VALUES (1, 'a secret region', '1');
		CREATE TABLE audit (store int)`)
	db.Mqtd(t, "create", "table", "totals", "--as", daemonTotals)
	db.Mqtd(t, "create", "table", "by_region", "--lag", "200ms", "--as", "SELECT region, sum(total) FROM totals JOIN stores ON id = store GROUP BY 1")
	// On a busy machine, auto may give a merge up, and then has none of its steps to show.
	db.Mqtd(t, "create", "table", "codes", "--lag", "200ms", "--method", "incremental", "--as", "SELECT code::int FROM stores")
	db.Mqtd(t, "create", "table", odd, "--as", "SELECT region, amount, '</pre><b>' AS tag FROM stores JOIN sales ON id = store")
	db.Mqtd(t, "create", "feed", "audited", "--as", "SELECT store FROM sales", "--to", "audit")
	db.Mqtd(t, "pause", "table", "totals")
	db.Exec(t, "INSERT INTO sales VALUES (1, 5); INSERT INTO stores VALUES (2, 'south', '<script>alert(2)</script>')")
	d, url := startConsole(t, db)

	b := browser.Start(t)
	b.Resize(1280, 900, "light")
	b.Open(url)
	b.WaitFor(texts("#tables a, #tables .chip"), "codes|failed|by_region|late|totals|paused|"+odd+"|pending")
	b.WaitFor(texts("#tables small"), `invalid input syntax for type … (the command line shows the whole text)|it is further behind than its target lag, and its source public.totals is paused`)
	b.WaitFor(texts(".node.bad .name, .node.warning .name")+".split('|').sort()", "by_region,codes")
	b.WaitFor(texts(".node.plain .name")+".split('|').sort()", "audit,sales,stores")
	const harmless = `document.querySelectorAll("main script, main [onerror], pre b").length == 0 && !document.body.textContent.includes("secret")
		&& performance.getEntriesByType("resource").every(r => r.name.startsWith(location.origin))`
	b.WaitFor(harmless, "true")
	b.Screenshot("overview")

	// The page follows the database by itself, and the focus follows its row.
	b.WaitFor(`document.querySelector("#tables a").focus()`, "undefined")
	db.Exec(t, "DELETE FROM stores WHERE id = 2")
	db.Mqtd(t, "refresh", "table", "codes")
	b.WaitFor(texts("#tables tr:last-child a, #tables tr:last-child .chip"), "codes|fresh")
	b.WaitFor("document.activeElement.textContent", "codes")
	b.Type("\r")
	const chartShows = `[...document.querySelectorAll("figure img")].filter(e => e.offsetWidth > 0 && e.naturalWidth > 0).length == 1`
	b.WaitFor(texts("#runs .chip")+".startsWith('failed')", "true")
	b.WaitFor(chartShows, "true")
	b.WaitFor(texts("#steps th")+".includes('Take the captured changes')", "true")
	b.WaitFor(`document.querySelector("#runs summary").focus()`, "undefined")
	b.Type("\r")
	b.WaitFor(`document.querySelectorAll("#runs details[open]").length`, "1")
	b.WaitFor(`void (window.unfolded = document.querySelector("#runs details[open]").dataset.key)`, "undefined")
	// Only a refresh that has changes has steps.
	db.Exec(t, "UPDATE stores SET code = '3'")
	db.Mqtd(t, "refresh", "table", "codes")
	b.WaitFor(`document.querySelector("#runs details").dataset.key != unfolded && document.querySelector("#runs details[open]").dataset.key == unfolded`, "true")
	b.Screenshot("failures")

	// By keyboard alone: search, and then past the five filters and the graph to the first row.
	b.Open(url)
	b.WaitFor(`document.querySelectorAll("nav a").length`, "5")
	b.Type("/&#")
	b.WaitFor(texts("#tables a"), odd)
	b.Type("\t\t\t\t\t\t\t\r")
	b.WaitFor(texts("h1, #advice"), odd+`|CREATE INDEX ON "public"."sales" ("store");`)
	b.WaitFor(texts("#query")+`.includes("'</pre><b>'") && `+texts("#plan")+`.includes("JOIN")`, "true")
	b.WaitFor(harmless, "true")

	const fits = "document.documentElement.scrollWidth <= innerWidth && [...document.querySelectorAll('.list')].every(e => e.scrollWidth <= e.clientWidth)"
	b.Resize(375, 1300, "dark")
	b.WaitFor(fits+" && "+chartShows, "true")
	b.Screenshot("narrow-table")
	b.Open(url)
	b.WaitFor(fits, "true")
	b.Screenshot("narrow-overview")

	d.stop(t)
	b.WaitFor(`document.getElementById("offline").hidden`, "false")
}

func TestConsoleAccess(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	const token = "a secret of some length"
	db.Exec(t, "CREATE TABLE phones (number text)")
	db.Mqtd(t, "create", "table", "numbers", "--as", "SELECT number::int FROM phones")
	db.Exec(t, "INSERT INTO phones VALUES ('<b>555')")
	db.Run(t, "refresh", "table", "numbers")
	want := func(status int, method, url, host, password string) string {
		t.Helper()
		request, err := http.NewRequest(method, url, nil)
		if err != nil {
			t.Fatal(err)
		}
		if request.Host = host; password != "" {
			request.SetBasicAuth("anyone", password)
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		if response.StatusCode != status {
			t.Errorf("%s %s as %q gives %d, not %d:\n%s", method, url, host, response.StatusCode, status, body)
		}
		return string(body)
	}
	_, url := startConsole(t, db)
	want(http.StatusOK, http.MethodGet, url, "localhost:1234", "")
	for _, path := range []string{"", "table?name=numbers"} {
		if page := want(http.StatusOK, http.MethodGet, url+path, "", ""); strings.Contains(page, "&gt;555") || !strings.Contains(page, "invalid input syntax") {
			t.Errorf("without a token, the page is:\n%s", page)
		}
	}
	want(http.StatusForbidden, http.MethodGet, url, "localhost.example", "")
	want(http.StatusMethodNotAllowed, http.MethodPost, url, "", "")
	want(http.StatusNotFound, http.MethodGet, url+"table?name=gone", "", "")
	wantRefusal(t, db, "MQTD_CONSOLE_TOKEN", "run", "--listen", "127.0.0.1:0", "--console", ":0")

	db.Env = append(db.Env, "MQTD_CONSOLE_TOKEN="+token)
	_, url = startConsole(t, db)
	want(http.StatusUnauthorized, http.MethodGet, url, "", "")
	want(http.StatusUnauthorized, http.MethodGet, url, "", token+"x")
	shopMentions(t, want(http.StatusOK, http.MethodGet, url, "mqtd.example", token), "&lt;b&gt;555")
}
