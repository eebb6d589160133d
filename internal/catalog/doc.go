// Package catalog is mqtd's model of a database: its MQTs, feeds and inlets, the names of their hidden objects,
// the queries on mqtd's own tables, and what pg_catalog says of queries and types.
//
// Each word has one meaning throughout the code:
//
//	MQT         a materialized query table: a table that mqtd keeps equal to a query
//	source      a table whose changes an MQT captures; its members are its partitions or inheritance children
//	log         a source's changes, kept until all the deferred and real-time MQTs that read it have merged them
//	subscriber  one who keeps a copy of an MQT, and reads the log of the MQT's own rows
//	mode        when an MQT is brought up to date: deferred, real-time, immediate or commit; the last two are inline
//	method      how a refresh works: by merging the staged changes, or by recomputing
//	definition  the MQT itself, its query and its options, which a new format migrates
//	bare        said of an MQT that has only its definition, and is kept right by recomputing until it is planned
//	state       staging tables and stores, which an upgrade keeps if their shape stays the same
//	code        routines, which all MQTs share, and the generated views, types, functions and triggers of each
//	generator   the templates and routines of one build
//	run         a refresh that has ended
//	history     rows that cannot be recomputed, as the sources may no longer have what they came from
//	horizon     a part of the condition of freeze or expire; a row of the result is live until one has passed it
//	gap         a change that no trigger saw
//	marker      a staged row of weight 0, after which the MQT must be recomputed
//	guard       the triggers that keep others from writing an MQT
//	duty        what the writers of an inline MQT do with their changes
//	slot        the replication slot, and nothing else
package catalog
