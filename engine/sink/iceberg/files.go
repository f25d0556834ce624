package iceberg

import (
	"bufio"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"penstock/engine/problem"
)

// fileSystem is all the I/O that a lake needs. A missing file is fs.ErrNotExist.
type fileSystem interface {
	// Create starts a new file. It is durable after Close and a Sync of its folder.
	Create(path string) (io.WriteCloser, error)
	Sync(dir string) error
	// Publish makes a whole file appear durably, or fails if there is one.
	Publish(path string, content []byte) error
	// Overwrite replaces a file's content at once.
	Overwrite(path string, content []byte) error
	Remove(path string) error

	Open(path string) (readable, error)
	Stat(path string) (fs.FileInfo, error)
	// List returns the names in a folder, and none if there is no folder.
	List(dir string) ([]string, error)
	// Probe reports what would keep tables from being written in a folder.
	Probe(dir string) error
}

type readable interface {
	io.ReadCloser
	io.ReaderAt
}

func readFile(files fileSystem, path string) ([]byte, error) {
	file, err := files.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(file)
}

// writeFile creates a file with what write gives it.
func writeFile(files fileSystem, path string, write func(io.Writer) error) error {
	file, err := files.Create(path)
	if err != nil {
		return err
	}
	err = write(file)
	return errors.Join(err, file.Close())
}

// localFiles is a folder on a file system that has hard links.
type localFiles struct{}

type localFile struct {
	*bufio.Writer
	file *os.File
}

func (f localFile) Close() error {
	err := f.Flush()
	if err == nil {
		err = f.file.Sync()
	}
	return errors.Join(err, f.file.Close())
}

func (l localFiles) Create(path string) (io.WriteCloser, error) {
	if err := l.makeDir(filepath.Dir(path)); err != nil {
		return nil, explain(err)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return nil, explain(err)
	}
	return localFile{bufio.NewWriterSize(file, 256<<10), file}, nil
}

// makeDir is os.MkdirAll, made durable.
func (l localFiles) makeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := l.makeDir(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return l.Sync(filepath.Dir(dir))
}

func (localFiles) Sync(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return explain(err)
	}
	return errors.Join(file.Sync(), file.Close())
}

func (l localFiles) Publish(path string, content []byte) error {
	if err := l.place(path, content, os.Link); err != nil {
		return err
	}
	return l.Sync(filepath.Dir(path))
}

func (l localFiles) Overwrite(path string, content []byte) error {
	return l.place(path, content, os.Rename)
}

// place writes content aside, under a name that no reader looks for, and then gives it its own.
func (l localFiles) place(path string, content []byte, name func(from, to string) error) error {
	aside := filepath.Join(filepath.Dir(path), "."+rand.Text()+".tmp")
	defer os.Remove(aside)
	err := writeFile(l, aside, func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	})
	if err != nil {
		return err
	}
	return explain(name(aside, path))
}

func (localFiles) Remove(path string) error { return explain(os.Remove(path)) }

func (localFiles) Open(path string) (readable, error) {
	file, err := os.Open(strings.TrimPrefix(path, "file:")) // as other writers spell a path
	if err != nil {
		return nil, explain(err)
	}
	return file, nil
}

func (localFiles) Stat(path string) (fs.FileInfo, error) {
	info, err := os.Stat(path)
	return info, explain(err)
}

func (localFiles) List(dir string) ([]string, error) {
	file, err := os.Open(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, explain(err)
	}
	defer file.Close()
	names, err := file.Readdirnames(0)
	return names, explain(err)
}

// Probe tries a commit's steps in the nearest folder that exists.
func (l localFiles) Probe(dir string) error {
	for _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist); _, err = os.Lstat(dir) {
		dir = filepath.Dir(dir)
	}
	probe := filepath.Join(dir, ".penstock-"+rand.Text())
	defer os.Remove(probe)
	err := l.Publish(probe, nil)
	if _, linking := errors.AsType[*os.LinkError](err); linking {
		return problem.New("the file system of %s has no hard links, and a commit needs one: %w", dir, errors.Unwrap(err)).
			Remedy("put the lake on a local disk or on NFS")
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return problem.New("cannot write in %s: %w", dir, failed.Err).Remedy(writableRemedy)
	}
	return err
}

const writableRemedy = "make it a folder that this user can read and write, or choose another destination"

// explain marks the errors that will not pass by themselves.
func explain(err error) error {
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) || errors.Is(err, syscall.ENOTDIR) {
		if !problem.Is(err) {
			return problem.New("cannot use the lake's folder: %w", err).Remedy(writableRemedy)
		}
	}
	return err
}
