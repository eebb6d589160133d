package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/console"
	"github.com/mqtd/mqtd/internal/daemon"
	"github.com/mqtd/mqtd/internal/lifecycle"
	"github.com/mqtd/mqtd/internal/pg"
)

// demoTrickle keeps the tables busy without making the database grow.
const demoTrickle = "UPDATE sales SET amount = round(random() * 10000) / 100 WHERE id = ANY (ARRAY(SELECT 1 + (random() * $1)::int FROM generate_series(0, (random() * 20)::int)))"

var demoStack = []config.Table{
	{Name: "top_stores", Query: "SELECT store, total FROM by_store ORDER BY total DESC LIMIT 10", Schedule: "lag 5s"},
	{Name: "grand_total", Query: "SELECT sum(total) AS total FROM by_store", Realtime: true, Schedule: "every 30s"},
}

// startLiveDemo gives the demo's tables a lag, leaves a process behind that writes and runs the daemon, and returns its page.
func (a *app) startLiveDemo(ctx context.Context, rows uint32) (url string, err error) {
	all, err := catalog.Load(ctx, a.db)
	if err != nil {
		return "", err
	}
	for _, m := range all {
		table := lifecycle.Definition(all, m)
		table.Schedule = "lag 10s"
		if _, err := lifecycle.Alter(ctx, a.db, all, m, table, false); err != nil {
			return "", err
		}
	}
	for _, table := range demoStack {
		table.Refresh, table.Method, table.Capture = config.RefreshDeferred, config.MethodAuto, config.CaptureTrigger
		if _, err := lifecycle.Create(ctx, a.db, table); err != nil {
			return "", err
		}
	}
	listener, err := net.Listen("tcp", console.DefaultAddress)
	if err != nil {
		if listener, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
			return "", err
		}
	}
	defer listener.Close()
	socket, err := listener.(*net.TCPListener).File()
	if err != nil {
		return "", err
	}
	defer socket.Close()
	program, err := os.Executable()
	if err != nil {
		return "", err
	}
	live := exec.Command(program, "demo", "live", "--database-url", a.databaseURL, "--rows", fmt.Sprint(rows))
	live.ExtraFiles, live.SysProcAttr = []*os.File{socket}, &syscall.SysProcAttr{Setsid: true}
	return "http://" + listener.Addr().String() + "/", live.Start()
}

// liveDemo is the process that startLiveDemo leaves behind. It inherits the page's socket, and ends with the server.
func (a *app) liveDemo(rows *uint32) *cobra.Command {
	return &cobra.Command{
		Use: "live", Hidden: true, Args: cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, _ []string) error {
			const firstExtraFile = 3
			listener, err := net.FileListener(os.NewFile(firstExtraFile, "socket"))
			if err != nil {
				return errors.New("this is for mqtd demo --keep to start; run that")
			}
			if err := a.connect(ctx); err != nil {
				return err
			}
			ctx, stop := context.WithCancel(ctx)
			defer stop()
			go func() {
				defer stop()
				for range time.Tick(250 * time.Millisecond) {
					// An error of the server's own, as when the user has dropped the table, ends nothing.
					if _, err := a.db.Exec(ctx, demoTrickle, int(*rows)); err != nil && pg.Code(err) == "" {
						return
					}
				}
			}()
			return daemon.Run(ctx, daemon.Options{URL: a.databaseURL, Listen: "127.0.0.1:0", ConsoleListener: listener, Log: newLogger("text", "error")})
		}),
	}
}
