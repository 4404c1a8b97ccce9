package config

import (
	"cmp"
	"fmt"
	"io"
	"strings"
)

// An Entry describes one setting and its value. It never holds the secret.
type Entry struct {
	Name    string `json:"name"` // with the ORIEL_ prefix
	Value   string `json:"value"`
	Source  string `json:"source"` // "default", a variable's name, or "WithSetting NAME"
	Default string `json:"default"`
	Accepts string `json:"accepts"`
	Help    string `json:"help"` // whole sentences, on one or more lines
}

// Entries returns every setting, in the table's order.
func (s *Settings) Entries() []Entry {
	entries := make([]Entry, len(table))
	for i, row := range table {
		entries[i] = Entry{
			Name:    prefix + row.name,
			Value:   row.format(s),
			Source:  cmp.Or(s.sources[row.name], sourceDefault),
			Default: row.initial,
			Accepts: row.accepts,
			Help:    row.help,
		}
	}
	return entries
}

// Dump writes a NAME=value line for every setting, with its help in comments
// above it if help is true.
func (s *Settings) Dump(w io.Writer, help bool) error {
	var b strings.Builder
	for i, e := range s.Entries() {
		if help {
			if i > 0 {
				b.WriteByte('\n')
			}
			fmt.Fprintf(&b, "# %s\n# accepts: %s\n# default: %s\n",
				strings.ReplaceAll(e.Help, "\n", "\n# "), e.Accepts, cmp.Or(e.Default, "none"))
			if e.Source != sourceDefault {
				fmt.Fprintf(&b, "# set by: %s\n", e.Source)
			}
		}
		fmt.Fprintf(&b, "%s=%s\n", e.Name, e.Value)
	}
	_, err := io.WriteString(w, b.String())
	return err
}
