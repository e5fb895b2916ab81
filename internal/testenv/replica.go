package testenv

import "net"

// replicaOf returns a line for the configuration file, where a failover can rewrite it.
func replicaOf(addr string) string {
	host, port, _ := net.SplitHostPort(addr)
	return "replicaof " + host + " " + port + "\n"
}

// awaitReplicating waits until r receives its primary's stream, which carries a ping each second. A link that is "up"
// is not enough: after a full sync the primary holds the stream back until the replica's next acknowledgement.
func (r *Redis) awaitReplicating() {
	r.t.Helper()
	Eventually(r.t, startTimeout, r.Addr+" to sync", func() bool { return r.Info("master_link_status") == "up" })
	synced := r.Info("slave_repl_offset")
	Eventually(r.t, startTimeout, r.Addr+" to receive its primary's stream", func() bool {
		offset := r.Info("slave_repl_offset")
		return offset != "" && offset != synced
	})
}
