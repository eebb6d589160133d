package parse

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	pg "github.com/pganalyze/pg_query_go/v6"
	"github.com/pganalyze/pg_query_go/v6/parser"
)

// MaxBytes is the longest query accepted.
const MaxBytes = 256 << 10

// maxDepth bounds how deeply a query nests for the parser, whose C stack a deep one overflows.
// The server prints every operator in parentheses, so they measure it.
const maxDepth = 500

// Clean checks a query by its tokens alone, and leaves its grammar to the server.
func Clean(text string) (string, error) {
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\uFEFF"), "\r\n", "\n")
	if len(text) > MaxBytes {
		return "", fmt.Errorf("the query has %d bytes, and the limit is %d; move long lists of values into a table", len(text), MaxBytes)
	}
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return "", errors.New("the query is not UTF-8 text; save it as UTF-8")
	}
	scanned, err := pg.Scan(text)
	if fault := (*parser.Error)(nil); errors.As(err, &fault) {
		return "", fmt.Errorf("syntax error at character %d of the query: %s", fault.Cursorpos, fault.Message)
	} else if err != nil {
		return "", err
	}
	var end int32
	ended := false
	for _, token := range scanned.Tokens {
		switch {
		case token.Token == pg.Token_SQL_COMMENT || token.Token == pg.Token_C_COMMENT:
		case token.Token == pg.Token_ASCII_59:
			ended = true
		case ended:
			return "", errors.New("the query holds more than one statement; give a single SELECT")
		case end == 0 && startsOtherStatement(text[token.Start:token.End]):
			return "", fmt.Errorf("the query is %s, and only a SELECT that writes nothing can be kept", strings.ToUpper(text[token.Start:token.End]))
		default:
			end = token.End
		}
	}
	if end == 0 {
		return "", errors.New("the query is empty; give a SELECT")
	}
	return text[:end], nil
}

func startsOtherStatement(word string) bool {
	return strings.Contains(" insert update delete merge truncate create drop alter copy call do explain ", " "+strings.ToLower(word)+" ")
}

// checkDepth refuses a query that nests too deeply to parse safely.
func checkDepth(sql string) {
	scanned, err := pg.Scan(sql)
	check(err)
	depth, unions := 0, 0
	for _, token := range scanned.Tokens {
		switch token.Token {
		case pg.Token_ASCII_40, pg.Token_ASCII_91, pg.Token_CASE:
			depth++
		case pg.Token_ASCII_41, pg.Token_ASCII_93, pg.Token_END_P:
			depth--
		case pg.Token_UNION, pg.Token_INTERSECT, pg.Token_EXCEPT:
			unions++
		default:
		}
		if depth+unions > maxDepth {
			unsupported("it nests more than %d levels deep", maxDepth)
		}
	}
}
