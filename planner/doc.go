// Package planner turns a SELECT into the SQL that keeps its result up to date.
//
//	query ─ parse ─ operator tree ─ arrange, prune ─ one rule for each operator ─ steps ─ writes
//
// A delta is a bag of rows with weights: +n for copies that came, -n for copies that went. Every
// delta here is genuine: a row that came is in the new state, and one that went was in the old.
// Netting adds up the weights of identical rows and drops those that cancel.
//
// A step is a SELECT whose rows go into an array, so the server knows their exact number when it
// plans the next one, and a step whose input is empty is never planned. Steps only read: the sources
// as they are now (written A′), and the stores as they were (A). So all of them run in one STABLE function,
// under one snapshot, and a real-time read is the same steps without the writes.
//
// Arrays do not spill, so all are collected within a Budget. Joined rows that feed an aggregate are
// held only while they are few; beyond that they are streamed into it, as stream.go tells. Rows that are
// streamed or reread count as work against the Budget too. Past it, the caller recomputes instead.
//
// A store is a hidden table that holds an operator's rows. There are four kinds of rule:
//
//	linear            filters, expressions, unions and joins pass deltas on, and store nothing
//	accumulate        GROUP BY adds a delta to the totals that it stores for each group
//	keep in order     first rows, windows and percentiles read the stored rows next to a change
//	recompute by key  any other operator is evaluated again for the keys that a delta touches,
//	                  and compared with what it stored
//
// The last three are the implementations of operator, which chooseOperators picks. It also rewrites what has no
// rule of its own into what has: max becomes a first row, and an average a sum and a count.
package planner
