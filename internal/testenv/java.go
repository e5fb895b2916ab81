package testenv

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
)

// SmallJVM are options for a JVM that starts fast and takes little of the machine. They are not for benchmarks.
var SmallJVM = []string{"-XX:TieredStopAtLevel=1", "-Xshare:auto", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx96m"}

// Java returns a command, not yet started, that runs java with the Maven project in interop/ on its class path. args
// are JVM options, then a main class and its arguments. The project is built first if it has changed.
// BATON_TEST_REDISSON_VERSION overrides the project's version of Redisson.
func Java(t T, args ...string) *exec.Cmd {
	t.Helper()
	java, maven := Require(t, "java"), Require(t, "mvn")
	Require(t, "javac")
	_, here, _, _ := runtime.Caller(0)
	classPath, err := buildJava(maven, filepath.Join(filepath.Dir(here), "..", "..", "interop"))
	if err != nil {
		t.Fatalf("build interop/: %v", err)
	}
	return exec.Command(java, slices.Concat([]string{"-cp", classPath}, args)...)
}

// buildJava gives each state of the sources a directory of its own, so that a build never disturbs a running JVM.
func buildJava(maven, project string) (classPath string, err error) {
	version := os.Getenv("BATON_TEST_REDISSON_VERSION")
	digest, err := digestSources(os.DirFS(project))
	if err != nil {
		return "", err
	}
	output := filepath.Join(project, "target", digest+version)
	if err := os.MkdirAll(output, 0o750); err != nil {
		return "", err
	}
	lock, err := os.Create(filepath.Join(project, "target", "lock"))
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := lockFile(lock); err != nil {
		return "", err
	}
	listing := filepath.Join(output, "classpath") // Maven writes it last
	if _, err := os.Stat(listing); err != nil {
		build := exec.Command(maven, "--batch-mode", "--quiet", "-Doutput="+output, "compile")
		if build.Dir = project; version != "" {
			build.Args = append(build.Args, "-Dredisson.version="+version)
		}
		if said, err := build.CombinedOutput(); err != nil {
			return "", fmt.Errorf("%w\n%s", err, said)
		}
	}
	jars, err := os.ReadFile(listing)
	return filepath.Join(output, "classes") + string(os.PathListSeparator) + string(jars), err
}

func digestSources(project fs.FS) (string, error) {
	sum := sha256.New()
	err := fs.WalkDir(project, ".", func(path string, _ fs.DirEntry, err error) error {
		switch {
		case path == "target":
			return fs.SkipDir
		case path == "pom.xml" || filepath.Ext(path) == ".java":
			source, err := fs.ReadFile(project, path)
			fmt.Fprintf(sum, "%s\x00%s\x00", path, source)
			return err
		}
		return err
	})
	return fmt.Sprintf("%.8x", sum.Sum(nil)), err
}
