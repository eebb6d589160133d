package main

import "github.com/spf13/cobra"

// daemonCommands are run, pause and resume.
func (a *app) daemonCommands() []*cobra.Command { return nil }
