// Package browser drives a headless Chromium for tests, through the pipe of its DevTools protocol.
package browser

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

const patience = time.Minute

// Browser has one tab. Its methods fail the test that started it.
type Browser struct {
	t                 testing.TB
	commands, answers *os.File
	reader            *bufio.Reader
	session           string
	lastID            int
}

// object is a JSON object, whose fields differ from one command to the next.
type object = map[string]any

// Start runs the browser that CHROMIUM names, or else one on the PATH.
func Start(t testing.TB) *Browser {
	t.Helper()
	var program string
	for _, name := range []string{os.Getenv("CHROMIUM"), "chromium", "chromium-browser", "google-chrome"} {
		found, _ := exec.LookPath(name) // The next name may do.
		program = cmp.Or(program, found)
	}
	if program == "" {
		t.Fatal("this test needs Chromium; install it, or name it in CHROMIUM")
	}
	b := &Browser{t: t}
	profile, err := os.MkdirTemp("", "mqtd-browser-")
	b.must(err)
	process := exec.Command(program, "--headless", "--remote-debugging-pipe", "--user-data-dir="+profile, "--disable-gpu", "--no-first-run",
		"--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-dev-shm-usage",
		"--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	if os.Geteuid() == 0 {
		process.Args = append(process.Args, "--no-sandbox") // It refuses to start as root otherwise.
	}
	theirCommands, commands, err := os.Pipe()
	b.must(err)
	answers, theirAnswers, err := os.Pipe()
	b.must(err)
	process.ExtraFiles, process.SysProcAttr = []*os.File{theirCommands, theirAnswers}, &syscall.SysProcAttr{Setpgid: true}
	b.must(errors.Join(process.Start(), theirCommands.Close(), theirAnswers.Close()))
	b.commands, b.answers, b.reader = commands, answers, bufio.NewReader(answers)
	t.Cleanup(func() {
		// It has nothing to save.
		_ = errors.Join(syscall.Kill(-process.Process.Pid, syscall.SIGKILL), process.Wait(), commands.Close(), answers.Close(), os.RemoveAll(profile))
	})
	tab := b.do("Target.createTarget", object{"url": "about:blank"})
	b.session = b.do("Target.attachToTarget", object{"targetId": tab.TargetID, "flatten": true}).SessionID
	b.do("Emulation.setFocusEmulationEnabled", object{"enabled": true})
	return b
}

func (b *Browser) must(err error) {
	if b.t.Helper(); err != nil {
		b.t.Fatal(err)
	}
}

// result has the fields of all the results that are used here.
type result struct {
	TargetID, SessionID string
	Data                []byte
	Result              struct{ Value string }
	ExceptionDetails    json.RawMessage
}

func (b *Browser) send(method string, params object) (result, error) {
	b.lastID++
	command, err := json.Marshal(struct {
		ID      int    `json:"id"`
		Session string `json:"sessionId,omitempty"`
		Method  string `json:"method"`
		Params  object `json:"params"`
	}{b.lastID, b.session, method, params})
	b.must(err)
	_, err = b.commands.Write(append(command, 0))
	b.must(errors.Join(err, b.answers.SetReadDeadline(time.Now().Add(patience))))
	for {
		message, err := b.reader.ReadBytes(0)
		b.must(err)
		var answer struct {
			ID     int
			Result result
			Error  json.RawMessage
		}
		b.must(json.Unmarshal(message[:len(message)-1], &answer))
		if answer.ID != b.lastID {
			continue // It is an event.
		} else if answer.Error != nil || answer.Result.ExceptionDetails != nil {
			return answer.Result, fmt.Errorf("%s: %s%s", method, answer.Error, answer.Result.ExceptionDetails)
		}
		return answer.Result, nil
	}
}

func (b *Browser) do(method string, params object) result {
	b.t.Helper()
	r, err := b.send(method, params)
	b.must(err)
	return r
}

// Open loads a page.
func (b *Browser) Open(url string) {
	b.t.Helper()
	b.do("Page.navigate", object{"url": url})
	b.WaitFor("document.readyState", "complete")
}

// Resize gives the window a size in CSS pixels, and a light or dark colour scheme.
func (b *Browser) Resize(width, height int, scheme string) {
	b.do("Emulation.setDeviceMetricsOverride", object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false})
	b.do("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}})
}

// WaitFor evaluates a JavaScript expression until it gives a value, as a string. Errors count as other values, since a page may be loading.
func (b *Browser) WaitFor(expression, want string) {
	b.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		r, err := b.send("Runtime.evaluate", object{"expression": "String(" + expression + ")"})
		if err == nil && r.Result.Value == want {
			return
		} else if time.Now().After(deadline) {
			b.t.Fatalf("%s\ngot  %q (%v)\nwant %q", expression, r.Result.Value, err, want)
		}
	}
}

// Type presses a key for each letter. A tab stands for Tab, and a carriage return for Enter.
func (b *Browser) Type(text string) {
	for _, letter := range text {
		key := cmp.Or(map[rune]string{'\t': "Tab", '\r': "Enter"}[letter], string(letter))
		event := object{"type": "keyDown", "key": key, "text": string(letter)}
		if letter < ' ' {
			event["windowsVirtualKeyCode"] = letter
		}
		b.do("Input.dispatchKeyEvent", event)
		b.do("Input.dispatchKeyEvent", object{"type": "keyUp", "key": key})
	}
}

// Screenshot saves the window as a PNG file, if MQTD_TEST_SCREENSHOTS names a folder for it.
func (b *Browser) Screenshot(name string) {
	if folder := os.Getenv("MQTD_TEST_SCREENSHOTS"); folder != "" {
		b.must(os.WriteFile(filepath.Join(folder, name+".png"), b.do("Page.captureScreenshot", object{}).Data, 0o644))
	}
}
