// Package structure tests the shape of the module: what imports what, and what
// is exported.
package structure

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	module = "github.com/oriel-hpc/oriel"
	root   = "../.."
)

// A source is a Go file that is not a test.
type source struct {
	path    string // from the module's root
	command bool   // in package main
	imports []string
}

func (s source) dir() string { return path.Dir(s.path) }

// sources reads the module's files whatever their build constraints, so that
// the rules hold for every platform.
func sources(t *testing.T) []source {
	t.Helper()
	tree := os.DirFS(root)
	var found []source
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if entry.IsDir() {
			_, err := fs.Stat(tree, path.Join(name, "go.mod"))
			if err == nil || entry.Name() == "testdata" || strings.HasPrefix(entry.Name(), ".") {
				return fs.SkipDir
			}
			return nil
		}
		if !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), path.Join(root, name), nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		s := source{path: name, command: file.Name.Name == "main"}
		for _, spec := range file.Imports {
			imported, err := strconv.Unquote(spec.Path.Value)
			if err != nil {
				return err
			}
			s.imports = append(s.imports, imported)
		}
		found = append(found, s)
		return nil
	})
	require.NoError(t, err)
	require.NotEmpty(t, found)
	return found
}

// under reports whether pkg is one of dirs or inside one.
func under(pkg string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(pkg+"/", dir+"/") })
}
