package structure

import (
	"flag"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "rewrite the list of exported names")

const exportsFile = "testdata/exports.txt"

// An exported name is kept for good, so none is added or lost by accident.
func TestExportedNames(t *testing.T) {
	var got []string
	for _, pkg := range load(t, publicPackages(t)) {
		got = append(got, exportedNames(pkg)...)
	}
	slices.Sort(got)
	if *update {
		require.NoError(t, os.WriteFile(exportsFile, []byte(strings.Join(got, "\n")+"\n"), 0o644))
	}

	list, err := os.ReadFile(exportsFile)
	require.NoError(t, err)
	want := strings.Fields(string(list))
	for _, name := range got {
		if !slices.Contains(want, name) {
			t.Errorf("%s is exported but not listed", name)
		}
	}
	for _, name := range want {
		if !slices.Contains(got, name) {
			t.Errorf("%s is listed but not exported", name)
		}
	}
	if t.Failed() {
		t.Log("if that is meant, run: go test ./tests/structure -update")
	}
}

func publicPackages(t *testing.T) []string {
	var paths []string
	for _, file := range sources(t) {
		if dir := file.dir(); !file.command && isLibrary(dir) && !slices.Contains(strings.Split(dir, "/"), "internal") {
			paths = append(paths, module+"/"+dir)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// load takes types from the compiler, because the source of a package does not
// show the fields and methods that it gains from an internal type. The list is
// that of Linux, on any host.
func load(t *testing.T, paths []string) []*types.Package {
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "go", "list", "-deps", "-export", "-f", "{{.ImportPath}} {{.Export}}")
	cmd.Args = append(cmd.Args, paths...)
	cmd.Env = append(os.Environ(), "GOOS=linux")
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, stderr.String())

	archives := make(map[string]string)
	for line := range strings.Lines(string(out)) {
		path, archive, _ := strings.Cut(strings.TrimSpace(line), " ")
		archives[path] = archive
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(archives[path])
	})
	pkgs := make([]*types.Package, len(paths))
	for i, path := range paths {
		pkgs[i], err = compiled.Import(path)
		require.NoError(t, err)
	}
	return pkgs
}

func exportedNames(pkg *types.Package) []string {
	var names []string
	for _, name := range pkg.Scope().Names() {
		if !token.IsExported(name) {
			continue
		}
		full := strings.TrimPrefix(pkg.Path(), module+"/") + "." + name
		names = append(names, full)
		if declared, ok := pkg.Scope().Lookup(name).(*types.TypeName); ok {
			for _, member := range members(declared.Type()) {
				if member.Exported() {
					names = append(names, full+"."+member.Name())
				}
			}
		}
	}
	return names
}

func members(typ types.Type) []types.Object { return append(methods(typ), fields(typ)...) }

// methods includes those that are promoted from embedded fields.
func methods(typ types.Type) []types.Object {
	if !types.IsInterface(typ) {
		typ = types.NewPointer(typ)
	}
	var found []types.Object
	for method := range types.NewMethodSet(typ).Methods() {
		found = append(found, method.Obj())
	}
	return found
}

// fields includes those that are promoted from embedded fields.
func fields(typ types.Type) []types.Object {
	var found []types.Object
	seen := make(map[*types.Struct]bool)
	for queue := []types.Type{typ}; len(queue) > 0; queue = queue[1:] {
		inner := queue[0].Underlying()
		if pointer, ok := inner.(*types.Pointer); ok {
			inner = pointer.Elem().Underlying()
		}
		record, ok := inner.(*types.Struct)
		if !ok || seen[record] {
			continue
		}
		seen[record] = true
		for field := range record.Fields() {
			found = append(found, field)
			if field.Embedded() {
				queue = append(queue, field.Type())
			}
		}
	}
	return found
}
