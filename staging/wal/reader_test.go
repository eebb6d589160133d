package wal

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	source = 7
	// null and unchanged stand for those kinds of value in a row.
	null, unchanged = "(null)", "(unchanged)"
	marker          = `0|\N|\N|50` + "\n"
)

func row(values ...string) *pglogrepl.TupleData {
	tuple := &pglogrepl.TupleData{}
	for _, value := range values {
		column := &pglogrepl.TupleDataColumn{DataType: pglogrepl.TupleDataTypeText, Data: []byte(value)}
		switch value {
		case null:
			column = &pglogrepl.TupleDataColumn{DataType: pglogrepl.TupleDataTypeNull}
		case unchanged:
			column = &pglogrepl.TupleDataColumn{DataType: pglogrepl.TupleDataTypeToast}
		}
		tuple.Columns = append(tuple.Columns, column)
	}
	return tuple
}

func begin(xid uint32, commit pglogrepl.LSN) pglogrepl.Message {
	return &pglogrepl.BeginMessage{Xid: xid, FinalLSN: commit}
}

func columns(names string) pglogrepl.Message {
	message := &pglogrepl.RelationMessage{RelationID: source}
	for name := range strings.FieldsSeq(names) {
		message.Columns = append(message.Columns, &pglogrepl.RelationMessageColumn{Name: name})
	}
	return message
}

func insert(values ...string) pglogrepl.Message {
	return &pglogrepl.InsertMessage{RelationID: source, Tuple: row(values...)}
}

func update(old, changed *pglogrepl.TupleData) pglogrepl.Message {
	return &pglogrepl.UpdateMessage{RelationID: source, OldTupleType: 'O', OldTuple: old, NewTuple: changed}
}

func remove(oldKind uint8, values ...string) pglogrepl.Message {
	return &pglogrepl.DeleteMessage{RelationID: source, OldTupleType: oldKind, OldTuple: row(values...)}
}

// Each case starts in transaction 50, on a table (a, b, c) of which a and c were in use at the last read.
func TestMessagesBecomeStagedRows(t *testing.T) {
	type messages = []pglogrepl.Message
	truncate := &pglogrepl.TruncateMessage{RelationIDs: []uint32{source + 1, source}}
	for name, c := range map[string]struct {
		current   layout
		defaulted []int
		messages  messages
		want      string
	}{
		"insert":                {messages: messages{insert("1", "2", null)}, want: `1|1|\N|50` + "\n"},
		"delete":                {messages: messages{remove('O', "1", "2", "")}, want: "-1|1||50\n"},
		"update":                {messages: messages{update(row("1", "2", "3"), row("1", "2", "4"))}, want: "-1|1|3|50\n1|1|4|50\n"},
		"update of other":       {messages: messages{update(row("1", "2", "3"), row("1", "9", unchanged))}},
		"another table":         {messages: messages{&pglogrepl.InsertMessage{RelationID: source + 1, Tuple: row("1")}}},
		"escapes":               {messages: messages{insert("a\tb\r\n", "", `\N`)}, want: `1|a\tb\r\n|\\N|50` + "\n"},
		"unchanged TOAST":       {messages: messages{update(row("1", "2", "big"), row("5", "2", unchanged))}, want: "-1|1|big|50\n1|5|big|50\n"},
		"TOAST in neither row":  {messages: messages{update(row("1", "2", unchanged), row("5", "2", unchanged))}, want: marker},
		"TOAST with no old row": {messages: messages{insert("1", "2", unchanged)}, want: marker},
		"short row":             {messages: messages{insert("1")}, want: marker},
		"only the old key":      {messages: messages{remove('K', "1", null, null)}, want: marker},
		"no old row":            {messages: messages{&pglogrepl.UpdateMessage{RelationID: source, NewTuple: row("1", "2", "3")}}, want: marker},
		"one marker for each transaction": {
			messages: messages{truncate, truncate, begin(51, 150), truncate}, want: marker + `0|\N|\N|51` + "\n",
		},
		"only the reader's stretch": {
			messages: messages{begin(51, 99), insert("1", "", ""), begin(52, 100), insert("2", "", ""), begin(53, 200), insert("3", "", ""), truncate},
			want:     "1|2||52\n",
		},
		"column added": {messages: messages{columns("a b c d"), insert("1", "2", "3", "4")}, want: "1|1|3|50\n"},
		"column dropped and another renamed": {
			current:  layout{[]string{"a", "z"}, []int{1, 2}},
			messages: messages{insert("1", "2", "3"), columns("a z"), insert("4", "5")}, want: "1|1|3|50\n1|4|5|50\n",
		},
		"a layout in between": {
			current:  layout{[]string{"a", "z"}, []int{1, 2}},
			messages: messages{columns("a c"), insert("1", "2")}, want: marker,
		},
		"both layouts fit, at different positions": {
			current:  layout{[]string{"a", "b"}, []int{1, 2}},
			messages: messages{insert("1", "2", "3")}, want: marker,
		},
		"old NULL that may be a default": {defaulted: []int{3}, messages: messages{update(row("1", "2", null), row("1", "2", "10"))}, want: marker},
		"other NULLs": {
			defaulted: []int{2, 3},
			messages:  messages{update(row(null, null, "3"), row(null, null, null))}, want: `-1|\N|3|50` + "\n" + `1|\N|\N|50` + "\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			staged := &target{lastRead: layout{[]string{"a", "b", "c"}, []int{1, 3}}, current: c.current, defaulted: c.defaulted}
			if c.current.Names == nil {
				staged.current = staged.lastRead
			}
			r := &reader{from: 100, to: 200, xmax: 60, targets: map[uint32][]*target{source: {staged}}}
			for _, message := range append(messages{begin(50, 150), columns("a b c")}, c.messages...) {
				r.take(message)
			}
			if got := strings.ReplaceAll(staged.buffer.String(), "\t", "|"); got != c.want || r.buffered != len(got) {
				t.Errorf("staged %q and counted %d bytes, want %q", got, r.buffered, c.want)
			}
		})
	}
}

func TestWidenCrossesEpochs(t *testing.T) {
	const epoch = 1 << 32
	for _, c := range []struct{ near, want uint64 }{
		{100, 90}, {100, 110}, {epoch + 10, epoch - 10}, {epoch - 10, epoch + 10}, {5*epoch + 10, 5*epoch - 2_000_000_000},
	} {
		if got := widen(uint32(c.want), c.near); got != c.want {
			t.Errorf("near %d: got %d, want %d", c.near, got, c.want)
		}
	}
}

func TestVersionsThatOmitDefaults(t *testing.T) {
	for version, want := range map[int]bool{150005: true, 150006: false, 160000: true, 160001: true, 160002: false, 170000: false} {
		if omitsDefaults(version) != want {
			t.Errorf("%d: want %t", version, want)
		}
	}
}

func TestOnlyErrorsThatWouldRecurBecomeGaps(t *testing.T) {
	for code, want := range map[string]bool{
		"54000": true, "53200": true, "53400": true, "XX000": true, "22P02": true, "42704": true,
		"57014": false, "57P01": false, "55P03": false, "55006": false, "40001": false, "53300": false, "42501": false, "08006": false,
	} {
		if wouldRecur(fmt.Errorf("read: %w", &pgconn.PgError{Code: code})) != want {
			t.Errorf("%s: want %t", code, want)
		}
	}
	if wouldRecur(nil) || wouldRecur(io.ErrUnexpectedEOF) || !wouldRecur(errors.Join(errMalformed, io.EOF)) {
		t.Error("of the errors that are not the server's, only a malformed message recurs")
	}
}
