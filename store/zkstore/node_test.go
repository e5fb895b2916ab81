package zkstore

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/testenv"
)

// Other versions of this package, and Curator, read these.
func nodesAreAsDocumented(t *testing.T, z *testenv.ZooKeeper) {
	const (
		id    = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
		owner = `{"host":"web1","pid":7,"label":"report","life":15000`
	)
	op, varying := operator(t, z.Addr), regexp.MustCompile(`("fence"|"since"):\d+`)
	rw := []Option{WithReadWriteLayout()}
	for _, test := range []struct {
		claim driver.Claim
		opts  []Option
		dir   string
		want  []string
	}{
		{driver.Claim{Name: "a-Z_0.9:x"}, nil, "a-Z_0.9:x", []string{"lease-exclusive-lock-0000000000 " + owner + "}"}},
		{driver.Claim{Name: "a/é%", Mode: driver.Shared}, nil, "a%2F%C3%A9%25", []string{"lease-shared-lock-0000000000 " + owner + "}"}},
		{driver.Claim{Name: ".."}, rw, "%2E%2E", []string{"lease-exclusive-__WRIT__0000000000 " + owner + "}"}},
		{driver.Claim{Name: "a", Mode: driver.Shared}, rw, "a", []string{"lease-shared-__READ__0000000000 " + owner + "}"}},
		{driver.Claim{Name: "a", Mode: driver.Permit, Permits: 2, Limit: 5}, rw, "a", []string{"lease-2of5-__WRIT__0000000000 " + owner + "}"}},
		{driver.Claim{Name: "a", Fixed: true, MinHold: time.Minute}, nil, "a", []string{
			"min-exclusive-lock-0000000000 " + owner + `,"fixed":true,"fence":N,"since":N,"span":60000}`,
			"ttl-exclusive-lock-0000000000 " + owner + `,"fixed":true,"fence":N,"since":N,"span":15000}`,
		}},
	} {
		root, c := newRoot(), test.claim
		c.ID, c.Life, c.Owner = id, 15*time.Second, driver.Owner{Host: "web1", PID: 7, Label: "report"}
		s := storeAt(t, root, []string{z.Addr}, test.opts...).Open(&counter{})
		status, err := s.Acquire(t.Context(), c, false)
		ok(t, err)
		var got []string
		for _, child := range children(t, op, root+"/"+test.dir) {
			data, stat, err := op.Get(root + "/" + test.dir + "/" + child)
			ok(t, err)
			if ephemeral := stat.EphemeralOwner != 0; ephemeral == c.Fixed || ephemeral && stat.Czxid != status.Fence {
				t.Errorf("%s has %+v, and the fence is %d", child, stat, status.Fence)
			}
			got = append(got, strings.Replace(child, "baton-"+id+"-", "", 1)+" "+varying.ReplaceAllString(string(data), "$1:N"))
		}
		if slices.Sort(got); !slices.Equal(got, test.want) {
			t.Errorf("got  %q\nwant %q", got, test.want)
		}
		ok(t, s.Close())
	}
}

func otherLibrariesAreRespected(t *testing.T, z *testenv.ZooKeeper) {
	root, op := newRoot(), operator(t, z.Addr)
	c, theirs := clientAt(t, root, z.Addr), zk.NewLock(op, root+"/job", zk.WorldACL(zk.PermAll))
	ok(t, theirs.Lock())
	_, err := op.Set(root+"/job", []byte("their data"), anyVersion)
	ok(t, err)
	_, err = c.ForceUnlock(t.Context(), "job")
	is(t, err, baton.ErrBusy)
	waiter := enqueue(t, c, "job")
	freed := time.Now()
	ok(t, theirs.Unlock())
	if waiter().at.Before(freed) {
		t.Fatal("both libraries held the lock")
	}

	take(t, c, "ours", baton.Shared())
	_, err = op.Set(root+"/ours", []byte("their data"), anyVersion)
	ok(t, err)
	take(t, c, "ours", baton.Shared())
	for _, dir := range []string{"/job", "/ours"} {
		if data, _, err := op.Get(root + dir); string(data) != "their data" {
			t.Errorf("%s has %q, with error %v", dir, data, err)
		}
	}
}

func TestQueueOrdersEveryLibrarysNodes(t *testing.T) {
	var got []string
	for _, n := range parseQueue([]string{
		"baton-A-ttl-2of3-lock-0000000005", "_c_0f-__READ__0000000004", "0f__rlock__0000000003", "0f__lock__0000000002",
		"baton-A-future-shared-lock-0000000001", "_c_0f-lock--2147483648", "config", "lock-7",
	}) {
		got = append(got, fmt.Sprint(n.seq, " ", n.mode, " ", n.kind))
	}
	want := []string{"-2147483648 exclusive ", "1 exclusive ", "2 exclusive ", "3 shared ", "4 shared ", "5 permit ttl"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func FuzzNodes(f *testing.F) {
	f.Add("a/b", "baton-A-lease-1of2-lock-0000000001", []byte(`{"life":1}`))
	f.Add("..", "_c_x-__READ__-000000001", []byte("__REVOKE__"))
	f.Add("%clock", "baton--min-0of0-lock-9999999999", []byte("null"))
	safe := regexp.MustCompile(`^[\w.:%-]*$`)
	f.Fuzz(func(t *testing.T, name, child string, data []byte) {
		dir := escape(name)
		if back, ok := unescape(dir); !ok || back != name || !safe.MatchString(dir) || dir == "." || dir == ".." || dir == clockNode {
			t.Fatalf("%q is kept as %q", name, dir)
		}
		n, ok := parseNode(child)
		if !ok {
			return
		}
		if q := describe(name, []*nodeData{{node: n, record: decodeRecord(data)}}, 0); len(q.Holders) != 1 {
			t.Fatalf("%q alone does not hold", child)
		}
		if n.kind != foreign {
			written := new(Store).variant(n, n.kind, n.mode)
			if back, _ := parseNode(written.name); back != written {
				t.Fatalf("%+v is read back as %+v", written, back)
			}
		}
	})
}
