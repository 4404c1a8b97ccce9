package main

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// checkWritable says why os.Create would fail, so that no long run ends in that.
// It leaves the file as it is, in case the run gives nothing to put there.
func checkWritable(path string) error {
	err := unix.Access(path, unix.W_OK)
	if errors.Is(err, fs.ErrNotExist) && path != "" {
		err = unix.Access(filepath.Dir(path), unix.W_OK)
	} else if info, _ := os.Stat(path); info != nil && info.IsDir() {
		err = syscall.EISDIR
	}
	if err != nil {
		return &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return nil
}

func writeFile(path string, write func(io.Writer) error) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(write(file), file.Close())
}
