package main

import "github.com/spf13/cobra"

// changeCommands are alter, adopt, apply and uninstall.
func (a *app) changeCommands() []*cobra.Command { return nil }
