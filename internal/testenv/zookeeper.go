package testenv

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// FullSpeed, among a ZooKeeper's config, asks for a server fit for benchmarks: a JVM with its default compilers and
// heap, a log that is synced to disk, and a look for empty containers only once a minute.
const FullSpeed = "# full speed"

// StockLimits, among a ZooKeeper's config, keeps ZooKeeper's own settings for its tick and session timeouts, for the
// connections from one host, and for the removal of empty containers.
const StockLimits = "# stock limits"

const (
	zooKeeperJar = "/usr/share/java/zookeeper.jar"

	// Debian's manifest leaves out a logger, and the parts of Netty that TLS needs.
	zooKeeperClassPath = zooKeeperJar + ":/usr/share/java/slf4j-simple.jar:/usr/share/java/netty-codec.jar" +
		":/usr/share/java/netty-resolver.jar:/usr/share/java/netty-transport-native-unix-common.jar"

	zooKeeperDefaults = `initLimit=25
syncLimit=10
admin.enableServer=false
4lw.commands.whitelist=*`

	zooKeeperTestLimits = `tickTime=200
minSessionTimeout=1000
maxSessionTimeout=40000
maxClientCnxns=0`
)

// ZooKeeper is one throwaway server process. It grants session timeouts from 1 s to 40 s, and looks for empty
// containers every 200 ms. Start, Kill, Freeze and Thaw must not be called concurrently.
type ZooKeeper struct {
	Addr string // host:port, the same across restarts
	Dir  string // the data, which outlives Kill

	// Set by StartTLSZooKeeper. The certificate, for 127.0.0.1 and localhost, is the server's, its own CA, and one that
	// the server accepts from clients.
	TLSAddr, CertFile, KeyFile string

	t       T
	java    string
	options []string
	process *Process
	running atomic.Bool // neither killed nor frozen
}

// StartZooKeeper starts a server, and kills it when t ends. Each of config overrides a default. It is a line of
// zoo.cfg, such as "maxSessionTimeout=2000", a JVM option, such as "-Djute.maxbuffer=4096", [FullSpeed] or [StockLimits].
func StartZooKeeper(t T, config ...string) *ZooKeeper {
	t.Helper()
	z := newZooKeeper(t, config)
	z.Start()
	z.AwaitServing()
	return z
}

// StartTLSZooKeeper is StartZooKeeper with a second client port, which speaks TLS. It demands a client certificate
// unless config has "ssl.clientAuth=none".
func StartTLSZooKeeper(t T, config ...string) *ZooKeeper {
	t.Helper()
	dir, port := t.TempDir(), ReservePort(t)
	cert, key := selfSigned(t)
	certFile, keyFile := writeFile(t, dir, "cert.pem", cert), writeFile(t, dir, "key.pem", key)
	z := StartZooKeeper(t, append([]string{
		"serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory",
		fmt.Sprint("secureClientPort=", port), "secureClientPortAddress=" + loopback,
		"ssl.keyStore.location=" + writeFile(t, dir, "identity.pem", key+cert), "ssl.trustStore.location=" + certFile,
	}, config...)...)
	z.TLSAddr, z.CertFile, z.KeyFile = loopbackAddr(port), certFile, keyFile
	Eventually(t, startTimeout, "ZooKeeper to listen on "+z.TLSAddr, func() bool {
		conn, err := net.Dial("tcp", z.TLSAddr)
		return err == nil && conn.Close() == nil
	})
	return z
}

func newZooKeeper(t T, config []string) *ZooKeeper {
	t.Helper()
	if _, err := os.Stat(zooKeeperJar); err != nil {
		missing(t, "ZooKeeper", err)
	}
	z, port := &ZooKeeper{t: t, java: Require(t, "java"), Dir: t.TempDir()}, ReservePort(t)
	z.Addr = loopbackAddr(port)
	z.options = []string{
		"-cp", zooKeeperClassPath, "-Djava.net.preferIPv4Stack=true", "-Dzookeeper.jmx.log4j.disable=true",
		"-Dorg.slf4j.simpleLogger.showDateTime=true",
	}
	lines := []string{zooKeeperDefaults, "dataDir=" + z.Dir, fmt.Sprint("clientPort=", port), "clientPortAddress=" + loopback}
	stock, fullSpeed := slices.Contains(config, StockLimits), slices.Contains(config, FullSpeed)
	if stock {
		lines = append(lines, "tickTime=2000") // as in zoo_sample.cfg
	} else {
		lines = append(lines, zooKeeperTestLimits)
	}
	if !fullSpeed {
		z.options = append(z.options, SmallJVM...)
		lines = append(lines, "forceSync=no", "preAllocSize=1024")
	}
	if !stock && !fullSpeed {
		z.options = append(z.options, "-Dznode.container.checkIntervalMs=200", "-Dznode.container.maxPerMinute=6000000")
	}
	for _, setting := range config {
		if strings.HasPrefix(setting, "-") {
			z.options = append(z.options, setting)
		} else {
			lines = append(lines, setting)
		}
	}
	z.options = append(z.options, "org.apache.zookeeper.server.quorum.QuorumPeerMain",
		writeFile(t, z.Dir, "zoo.cfg", strings.Join(lines, "\n")))
	t.Cleanup(z.Kill)
	return z
}

// URL returns the store URL for root, which is a path such as "/locks".
func (z *ZooKeeper) URL(root string) string { return ZooKeeperURL(root, z.Addr) }

// ZooKeeperURL returns the store URL for root on the servers, or proxies, at addrs.
func ZooKeeperURL(root string, addrs ...string) string {
	return "zk://" + strings.Join(addrs, ",") + "/" + strings.TrimPrefix(root, "/")
}

// Start starts a killed server again, with its ports and data. It does not wait: see AwaitServing.
func (z *ZooKeeper) Start() {
	z.t.Helper()
	if z.process != nil && !z.process.Exited() {
		z.t.Fatalf("ZooKeeper at %s is already running", z.Addr)
	}
	log, err := os.Create(z.logFile())
	if err != nil {
		z.t.Fatalf("%v", err)
	}
	defer log.Close()
	cmd := exec.Command(z.java, z.options...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = z.Dir, log, log
	z.process = StartProcess(z.t, cmd)
	z.running.Store(true)
}

// AwaitServing waits until the server takes sessions, which in an ensemble needs a majority.
func (z *ZooKeeper) AwaitServing() {
	z.t.Helper()
	Eventually(z.t, startTimeout, "ZooKeeper to serve at "+z.Addr, func() bool {
		if z.process.Exited() {
			z.t.Fatalf("ZooKeeper exited:\n%s", z.Log())
		}
		return z.Mode() != ""
	})
}

// Ask sends a four-letter command, such as "mntr" or "wchp". The answer is "" if the server gives none.
func (z *ZooKeeper) Ask(command string) string {
	if !z.running.Load() {
		return ""
	}
	conn, err := net.Dial("tcp", z.Addr)
	if err != nil {
		return ""
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(3 * time.Second))
	_, _ = io.WriteString(conn, command)
	answer, _ := io.ReadAll(conn)
	return string(answer)
}

// Info returns one field of the answer to "srvr", such as "Received", or "" if the server is not serving.
func (z *ZooKeeper) Info(field string) string {
	_, rest, _ := strings.Cut(z.Ask("srvr"), "\n"+field+": ")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// Metric returns a whole number from the answer to "mntr", such as "znode_count". It fails the test if there is none.
func (z *ZooKeeper) Metric(name string) int {
	z.t.Helper()
	_, rest, _ := strings.Cut(z.Ask("mntr"), "\nzk_"+name+"\t")
	var value int
	if _, err := fmt.Sscan(rest, &value); err != nil {
		z.t.Fatalf("ZooKeeper's metric %s: %v", name, err)
	}
	return value
}

// Mode returns "standalone", "leader", "follower", or "" if the server is not serving.
func (z *ZooKeeper) Mode() string { return z.Info("Mode") }

// UsedCPU returns the processor time of the server since it last started, in steps of 10 ms. It needs Linux.
func (z *ZooKeeper) UsedCPU() (time.Duration, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", z.process.cmd.Process.Pid))
	if err != nil {
		return 0, err
	}
	const userTime, systemTime = 13, 14
	fields := strings.Fields(string(stat))
	return time.ParseDuration(fields[userTime] + "0ms" + fields[systemTime] + "0ms")
}

// Log returns what the server has logged since it last started.
func (z *ZooKeeper) Log() []byte {
	output, _ := os.ReadFile(z.logFile())
	return output
}

func (z *ZooKeeper) logFile() string { return filepath.Join(z.Dir, "zookeeper.log") }

// Kill ends the server with SIGKILL and waits for it. It is safe to repeat.
func (z *ZooKeeper) Kill() {
	z.running.Store(false)
	if z.process != nil {
		z.process.Kill()
	}
}

// Freeze stops the server with SIGSTOP: connections stay open and nothing is answered.
func (z *ZooKeeper) Freeze() {
	z.running.Store(false)
	z.process.Freeze()
}

// Thaw continues a frozen server.
func (z *ZooKeeper) Thaw() {
	z.running.Store(true)
	z.process.Thaw()
}

func writeFile(t T, dir, name, content string) (path string) {
	t.Helper()
	path = filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatalf("%v", err)
	}
	return path
}

func selfSigned(t T) (certPEM, keyPEM string) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatalf("%v", err)
	}
	cert := &x509.Certificate{
		Subject: pkix.Name{CommonName: "localhost"}, DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.ParseIP(loopback)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	certDER, certErr := x509.CreateCertificate(rand.Reader, cert, cert, key.Public(), key)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	if err := cmp.Or(certErr, keyErr); err != nil {
		t.Fatalf("%v", err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})),
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
}
