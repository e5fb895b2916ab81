package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestFreezeReturnsOnceTheProcessHasStopped(t *testing.T) {
	cmd := exec.Command("sleep", "60")
	p := StartProcess(t, cmd)
	defer p.Kill()
	for range 200 {
		p.Freeze()
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
		must(t, err)
		if !strings.Contains(string(status), "(stopped)") {
			t.Fatalf("it still runs:\n%.60s", status)
		}
		p.Freeze() // a second call does not wait for another stop
		p.Thaw()
	}
	p.Kill()
	p.Freeze()
}
