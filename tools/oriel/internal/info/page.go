package info

import (
	"fmt"
	"strings"
)

const (
	pageWidth  = 80
	labelWidth = 18
)

// A page is text in sections, whose rows have a label and a value that wraps.
type page struct{ strings.Builder }

func (p *page) gap() {
	if p.Len() > 0 {
		p.WriteByte('\n')
	}
}

func (p *page) section(format string, args ...any) {
	p.gap()
	p.wrap("", "  ", fmt.Sprintf(format, args...))
}

// row prints nothing for an empty value.
func (p *page) row(label, value string) {
	p.wrap(fmt.Sprintf("  %-*s ", labelWidth, label), strings.Repeat(" ", labelWidth+3), value)
}

// wrap breaks text at spaces. Its first line follows lead, and the others indent.
func (p *page) wrap(lead, indent, text string) {
	line := ""
	for word := range strings.FieldsSeq(text) {
		switch {
		case line == "":
			line = lead + word
		case len(line)+1+len(word) > pageWidth:
			p.WriteString(line + "\n")
			line = indent + word
		default:
			line += " " + word
		}
	}
	if line != "" {
		p.WriteString(line + "\n")
	}
}

// size writes bytes in the largest unit that fits, to a tenth.
func size[N int | int64](n N) string {
	value, unit := float64(n), "B"
	for _, next := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if value >= 1024 {
			value, unit = value/1024, next
		}
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0") + " " + unit
}

func yesNo(b bool) string {
	if b {
		return "yes"
	}
	return "no"
}

// spaced turns a name for programs into one for people.
func spaced(name string) string { return strings.ReplaceAll(name, "_", " ") }
