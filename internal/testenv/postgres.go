package testenv

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
)

// Postgres is one throwaway PostgreSQL cluster. Start, Crash and Promote must not be called concurrently.
type Postgres struct {
	Addr string // host:port, the same across restarts

	t        T
	port     int
	dir      string
	settings []string
	process  *Process
}

// StartPostgres starts a cluster that trusts every local user, and ends it when t ends. settings, such as
// "max_connections=300", override the stock ones.
func StartPostgres(t T, settings ...string) *Postgres {
	t.Helper()
	p := newPostgres(t, settings)
	p.run("initdb", "--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C", p.data())
	p.Start()
	return p
}

// StartStandby starts a copy of the primary at addr, which may be a [Proxy], that follows it.
func StartStandby(t T, addr string, settings ...string) *Postgres {
	t.Helper()
	p := newPostgres(t, settings)
	p.run("pg_basebackup", "--no-sync", "--checkpoint=fast", "--write-recovery-conf", "--pgdata="+p.data(), "--dbname="+PostgresURL(addr))
	p.Start()
	return p
}

// PostgresURL returns the URL of the superuser's database at the first of addrs that will do.
func PostgresURL(addrs ...string) string {
	return "postgres://postgres@" + strings.Join(addrs, ",") + "/postgres?sslmode=disable"
}

// URL returns the cluster's store URL, which has a parameter.
func (p *Postgres) URL() string { return PostgresURL(p.Addr) }

func newPostgres(t T, settings []string) *Postgres {
	p := &Postgres{t: t, port: ReservePort(t), dir: unprivilegedDir(t), settings: settings}
	p.Addr = loopbackAddr(p.port)
	t.Cleanup(p.Crash)
	return p
}

func (p *Postgres) data() string { return filepath.Join(p.dir, "data") }

func (p *Postgres) command(program string, args ...string) *exec.Cmd {
	p.t.Helper()
	debians, _ := filepath.Glob("/usr/lib/postgresql/*/bin") // the pattern is well formed
	dir := os.Getenv("BATON_TEST_POSTGRES_BIN")
	if len(debians) > 0 {
		dir = cmp.Or(dir, debians[len(debians)-1])
	}
	return unprivileged(exec.Command(Require(p.t, filepath.Join(dir, program)), args...), p.dir)
}

func (p *Postgres) run(program string, args ...string) {
	p.t.Helper()
	if output, err := p.command(program, args...).CombinedOutput(); err != nil {
		p.t.Fatalf("%s: %v\n%s", program, err, output)
	}
}

// Start starts the cluster after a crash, and returns when it answers.
func (p *Postgres) Start() {
	p.t.Helper()
	args := []string{"-D", p.data(), "-h", loopback, "-p", strconv.Itoa(p.port), "-k", p.dir}
	for _, setting := range p.settings {
		args = append(args, "-c", setting)
	}
	p.process = startServing(p.t, p.command("postgres", args...), p.URL())
}

// startServing starts cmd, which logs to its directory, and waits until url answers.
func startServing(t T, cmd *exec.Cmd, url string) *Process {
	t.Helper()
	log, err := os.Create(filepath.Join(cmd.Dir, "log"))
	if err != nil {
		t.Fatalf("%v", err)
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	process := StartProcess(t, cmd)
	Eventually(t, startTimeout, url+" to answer", func() bool {
		if process.Exited() {
			output, _ := os.ReadFile(log.Name())
			t.Fatalf("%s exited at start:\n%s", cmd.Path, output)
		}
		_, err := Query(url, "SELECT 1")
		return err == nil
	})
	return process
}

// Crash ends every process of the cluster at once, with no checkpoint. It is safe to repeat.
func (p *Postgres) Crash() {
	if p.process != nil {
		p.process.Quit()
	}
}

// Promote makes a primary of a standby.
func (p *Postgres) Promote() { p.Query("SELECT pg_promote()") }

// Query runs statements that must succeed, and returns the first value of the last, as text.
func (p *Postgres) Query(sql string) string {
	p.t.Helper()
	value, err := Query(p.URL(), sql)
	if err != nil {
		p.t.Fatalf("%s: %v", sql, err)
	}
	return value
}

// Query is [Postgres.Query] at a URL.
func Query(url, sql string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	results, err := conn.PgConn().Exec(ctx, sql).ReadAll()
	if err != nil || len(results[len(results)-1].Rows) == 0 {
		return "", err
	}
	return string(results[len(results)-1].Rows[0][0]), nil
}

// StartPgBouncer starts a pooler in transaction mode in front of p, and returns its address.
func StartPgBouncer(t T, p *Postgres) string {
	t.Helper()
	dir, port := unprivilegedDir(t), ReservePort(t)
	config := filepath.Join(dir, "pgbouncer.ini")
	text := fmt.Sprintf("[databases]\n* = host=%s port=%d user=postgres\n[pgbouncer]\nlisten_addr = %[1]s\nlisten_port = %[3]d\n"+
		"unix_socket_dir =\nauth_type = any\npool_mode = transaction\nmax_client_conn = 500\n", loopback, p.port, port)
	if err := os.WriteFile(config, []byte(text), 0o644); err != nil {
		t.Fatalf("%v", err)
	}
	cmd := unprivileged(exec.Command(Require(t, "/usr/sbin/pgbouncer"), config), dir)
	t.Cleanup(startServing(t, cmd, PostgresURL(loopbackAddr(port))).Kill)
	return loopbackAddr(port)
}

// unprivilegedDir returns a directory for a server that refuses to run as root.
func unprivilegedDir(t T) string {
	dir, err := os.MkdirTemp("", "baton-")
	if err == nil && os.Geteuid() == 0 {
		err = os.Chown(dir, nobody, nobody)
	}
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// nobody is the id of the user and the group that own nothing.
const nobody = 65534
