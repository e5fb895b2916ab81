//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/batonlock/baton/internal/testenv"
)

// everyStore starts each kind of store, and returns the URL of its n-th tenant.
var everyStore = map[string]func(*testing.T) func(n int) string{
	"file": func(t *testing.T) func(int) string {
		dir := t.TempDir()
		return func(n int) string { return fmt.Sprintf("file://%s/%d", dir, n) }
	},
	"redis": func(t *testing.T) func(int) string { return tenants(testenv.StartRedis(t).URL() + "?") },
	"redisson": func(t *testing.T) func(int) string {
		return tenants(testenv.StartRedis(t).URL() + "?layout=redisson&")
	},
	"sentinel": func(t *testing.T) func(int) string { return tenants(testenv.StartSentinel(t, 1).URL() + "?") },
	"cluster":  func(t *testing.T) func(int) string { return tenants(testenv.StartCluster(t, 3, 0).URL() + "?") },
	"quorum": func(t *testing.T) func(int) string {
		return tenants(fmt.Sprintf("redis+quorum://%s,%s,%s?", testenv.StartRedis(t).Addr, testenv.StartRedis(t).Addr, testenv.StartRedis(t).Addr))
	},
	"postgres": func(t *testing.T) func(int) string {
		server := testenv.StartPostgres(t)
		return func(n int) string { return fmt.Sprint(server.URL(), "&table=t", n) }
	},
	"zookeeper": func(t *testing.T) func(int) string {
		server := testenv.StartZooKeeper(t)
		return func(n int) string { return server.URL(fmt.Sprint("/", n)) }
	},
}

func tenants(url string) func(int) string {
	return func(n int) string { return fmt.Sprintf("%srestart_grace=0&prefix=%d:", url, n) }
}

// shellBlocks returns the sh blocks under a heading of a Markdown file.
func shellBlocks(t *testing.T, file, heading string) []string {
	return codeBlocks(t, file, heading, "sh")
}

func codeBlocks(t *testing.T, file, heading, language string) (blocks []string) {
	text, err := os.ReadFile("../../" + file)
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(text), "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, match[1])
	}
	if len(blocks) == 0 {
		t.Fatalf("%s has no commands under %q", file, heading)
	}
	return blocks
}

func (s *site) recipe(heading string) *process {
	return s.command("sh", "-ec", shellBlocks(s.T, "docs/recipes.md", heading)[0]).start()
}

func (s *site) baton(args ...string) *process {
	return s.command(append([]string{"baton"}, args...)...).start()
}

func (s *site) status(name string) (lock lockJSON) {
	s.Helper()
	if err := json.Unmarshal([]byte(s.baton("status", "--json", name).exits(0).stdout.String()), &lock); err != nil {
		s.Fatal(err)
	}
	return lock
}

func (p *process) shows(patterns ...string) {
	p.site.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(p.stdout.String()) {
			p.site.Errorf("%q: no %s in:\n%s", p.Args, pattern, &p.stdout)
		}
	}
}

func TestRecipesOnEveryStore(t *testing.T) {
	t.Parallel()
	for kind, start := range everyStore {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			tenant := start(t)
			for i, job := range []func(*site){cronRecipe, latchRecipe, scriptRecipe, stuckLockRecipe, tokens, doctorRecipe, jobThatNeverStarts, nestedRun} {
				s := &site{T: t, dir: t.TempDir(), url: tenant(i)}
				s.write("job", "#!/bin/sh\necho ran >>log\n", 0o700)
				job(s)
			}
		})
	}
}

func (s *site) keepsValues() bool { return !strings.Contains(s.url, "+quorum") }

func cronRecipe(s *site) {
	blocks := shellBlocks(s.T, "docs/recipes.md", "One run across many hosts")
	line := blocks[0]
	if !s.keepsValues() {
		s.command("sh", "-ec", line).start().exits(64)
		line = blocks[1]
	}
	host := func() *process {
		p := s.command("sh", "-ec", line)
		p.Env = append(p.Env, "TZ="+farFromMidnight())
		return p.start()
	}
	for _, p := range []*process{host(), host(), host()} {
		p.exits(0)
	}
	late := host().exits(0) // a host whose clock is behind
	if got := s.read("log"); got != "ran\n" {
		s.Errorf("the job logged %q, want one run", got)
	}
	if s.keepsValues() {
		if late.stderr.String() != "" {
			s.Errorf("a skip printed %q", &late.stderr)
		}
		s.baton("status", "nightly").exits(0).shows(`last run: succeeded on .*exit status 0`)
	}
}

// farFromMidnight returns a time zone in which no day ends for hours.
var farFromMidnight = sync.OnceValue(func() string {
	if hour := time.Now().UTC().Hour(); 3 < hour && hour < 20 {
		return "UTC"
	}
	return "Asia/Tokyo"
})

func latchRecipe(s *site) {
	if s.keepsValues() {
		s.baton("await", "--count", "3", "-w", "0", "import:7").exits(1).says("0 of 3")
		s.recipe("Wait for all the workers").exits(0).prints("all done\n")
	}
}

func scriptRecipe(s *site) {
	s.recipe("A lock across several commands").exits(0).prints("")
	if lock := s.status("deploy"); s.read("log") != "ran\nran\n" || len(lock.Holders) != 0 {
		s.Errorf("the job logged %q, and left %+v", s.read("log"), lock)
	}
}

func stuckLockRecipe(s *site) {
	stuck := s.run("--label", "backup", "nightly", "-c", "echo held; sleep 100")
	s.eventually("the lock is held", func() bool { return stuck.stdout.String() != "" })
	s.baton("release", "--force", "--fence", "1", "nightly").exits(1).says("fence 1")
	s.recipe("The stuck lock at night").exits(0).shows(
		fmt.Sprintf(`(?s)nightly +0 +- +held +\S+ +\S+ +%d +exclusive +1 +backup.*nightly +held +exclusive +\S+ +%[1]d +backup .*revoked fence \d+: pid %[1]d`, stuck.Process.Pid))
	s.run("-n", "nightly", "--", "true").exits(0)
	stuck.exits(75).says("revoked")
}

func tokens(s *site) {
	p := s.baton("acquire", "--ttl", "20s", "x").exits(0)
	p.shows(`^[A-Z2-7]{26}\n$`)
	token := strings.TrimSpace(p.stdout.String())
	s.baton("acquire", "--ttl", "20s", "-n", "-E", "9", "x").exits(9).says("busy")
	s.baton("extend", "--ttl", "1h", "x", token).exits(0).prints("")
	if left := s.status("x").Holders[0].LeftMS; left < 3_000_000 {
		s.Errorf("%d ms are left after an extension to an hour", left)
	}
	s.baton("release", "x", strings.Repeat("A", 26)).exits(75).says("not held")
	s.baton("release", "--force", "--now", "x").exits(0).shows("revoked fence")
	s.baton("extend", "--ttl", "1h", "x", token).exits(75).says("not held")
	s.baton("release", "--force", "x").exits(1).says("not held")
}

func doctorRecipe(s *site) {
	s.recipe("Is my store fit?").exits(0).shows(`ok +reach`, `round trip`, `ok +permissions`)
	s.baton("ls").exits(0).shows(`^NAME .*\n$`)
}

func TestCronRecipeDoesNotHideAnOutage(t *testing.T) {
	s := newSite(t)
	s.url = fmt.Sprint("redis://127.0.0.1:", testenv.ReservePort(t))
	s.write("job", "#!/bin/sh\n", 0o700)
	s.recipe("One run across many hosts").exits(69).says("unavailable")
	s.baton("doctor").exits(69).shows(`fail +reach.*\n +remedy: `)
}

func TestStatusShowsWaitersInOrderAndNoControlCharacters(t *testing.T) {
	s := newSite(t)
	const name, label = "a\x1b[2J\tb\n", "\u009b31m\u202e\x7f"
	s.baton("acquire", "--ttl", "1m", "--label", label, name).exits(0)
	for i := range 2 {
		s.run("--label", fmt.Sprint("w", i), name, "--", "true")
		s.eventually("the waiter is in the queue", func() bool { return len(s.status(name).Waiters) > i })
	}
	if lock := s.status(name); lock.Name != name || lock.Holders[0].Label != label {
		t.Errorf("JSON changed the text: %+v", lock)
	}
	s.baton("status", name).exits(0).shows(`held .*\n.*waiting:1 .* w0 .*\n.*waiting:2 .* w1 `)
	for _, args := range [][]string{{"status", name}, {"ls"}, {"ls", "--json", "a\x1b"}, {"release", "--force", name}} {
		s.baton(args...).exits(0).shows(`^[ -~\n]+$`, `31m`)
	}
}

func TestWatchKeepsCurrent(t *testing.T) {
	s := newSite(t)
	watch := s.baton("status", "--watch", "x")
	s.eventually("the free lock shows", func() bool { return strings.Contains(watch.stdout.String(), "free") })
	defer s.hold()()
	s.eventually("the holder shows", func() bool { return strings.Contains(watch.stdout.String(), "held") })
	watch.signal(syscall.SIGTERM)
}

func TestForceNowDoesNotWaitForAHolderThatIsStopped(t *testing.T) {
	s := newSite(t)
	stopped := s.run("--lease", "10m", "x", "-c", "echo held; sleep 100")
	s.eventually("the lock is held", func() bool { return stopped.stdout.String() != "" })
	stopped.signal(syscall.SIGSTOP)
	s.baton("release", "--force", "--now", "x").exits(0)
	s.run("-n", "x", "--", "true").exits(0)
	stopped.signal(syscall.SIGCONT)
	stopped.exits(75)
}

func TestForceLeavesForeignKeysAlone(t *testing.T) {
	s, server := newSite(t), testenv.StartRedis(t)
	s.url = server.URL() + "?prefix="
	server.Client().Set(t.Context(), "x", "data", 0)
	s.baton("release", "--force", "--now", "x").exits(1).says("another library", "end its process")
	s.baton("status", "x").exits(0).shows("x +foreign")
	if got := server.Client().Get(t.Context(), "x").Val(); got != "data" {
		t.Errorf("the key is now %q", got)
	}
}

func TestDoctorFindsWhatIsWrongWithRedis(t *testing.T) {
	s, server := newSite(t), testenv.StartRedis(t, "--maxmemory", "100mb", "--maxmemory-policy", "volatile-lru")
	secret := password + "/@?# %"
	as := func(rules ...any) *process {
		if err := server.Client().Do(t.Context(), append([]any{"acl", "setuser", "u", "reset", "on", ">" + secret, "~*", "+@all"}, rules...)...).Err(); err != nil {
			t.Fatal(err)
		}
		return s.baton("doctor", "--password-file", "password")
	}
	s.url = redisURL("u@" + server.Addr)
	s.write("password", secret+"\n", 0o600)
	as().exits(0).shows(`warn +pub/sub.*\n +remedy: .*&baton:\*`, `warn +eviction +volatile-lru.*\n +remedy: .*noeviction`,
		`warn +persistence`, `ok +replicas`, `ok +clock`)
	as("&*", "-info").exits(69).shows(`fail +safety .*grant \+info`, `ok +pub/sub`)
	as("&*", "-zadd").exits(69).shows(`fail +locking.*\n +remedy: grant \+zadd\n`)

	for _, text := range []string{"\ufeff" + secret + "\r\n", "\xff\xfe" + strings.Join(strings.Split(secret+"\r\n", ""), "\x00") + "\x00"} {
		s.write("password", text, 0o600)
		as("&*").exits(0)
	}
	for given, want := range map[string]int{secret: 0, password: 69} {
		p := s.command("baton", "doctor")
		p.Env = append(p.Env, "BATON_PASSWORD="+given)
		if out := p.start().exits(want).stdout.String(); strings.Contains(out, password) {
			t.Errorf("the password shows: %s", out)
		}
	}
}

func TestZooKeeperThatCapsTheTimeout(t *testing.T) {
	s := newSite(t)
	s.url = testenv.StartZooKeeper(t, "maxSessionTimeout=6000").URL("/locks")
	s.baton("doctor").exits(0).shows(`warn +session timeout +6s was negotiated.*\n +remedy: .*maxSessionTimeout`, `clock`)
	s.run("--lease", "1m", "x", "--", "true").exits(64).says("a grace of 20s")
}

func TestBadInputGetsOneLineThatNamesIt(t *testing.T) {
	s := newSite(t)
	token := strings.Repeat("A", 26)
	for args, want := range map[string]string{
		"acquire x":                                "--ttl",
		"acquire --ttl soon x":                     "soon",
		"acquire --ttl 0 x":                        "--ttl 0s",
		"acquire --ttl 1s --hold-at-least 2s x":    "--hold-at-least 2s is above --ttl 1s",
		"acquire --ttl 1s":                         "NAME",
		"run --lease 1ms x -- true":                "--lease 1ms",
		"extend x " + token:                        "--ttl",
		"extend --ttl 1s x " + password:            "token",
		"release x " + password:                    "token",
		"release x":                                "TOKEN",
		"release --now x " + token:                 "--force",
		"release --force --fence 0 x":              "--fence 0",
		"release --force --fence many x":           "many",
		"status":                                   "NAME",
		"status --colour x":                        "--colour",
		"ls a b":                                   "PREFIX",
		"ls --store mem://":                        "local",
		"ls --password-file nowhere":               "nowhere",
		"doctor --store ftp://:" + password + "@h": "ftp",
		"unlock": "unlock",
	} {
		s.baton(strings.Fields(args)...).exits(64).says(want)
	}
}

func TestEveryCommandHasAnExample(t *testing.T) {
	s := newSite(t)
	for _, cmd := range newRootCommand().Commands() {
		s.baton(cmd.Name(), "--help").exits(0).shows(`Examples:\n.*baton ` + cmd.Name())
	}
}
