//go:build unix

package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"unicode/utf16"

	"github.com/batonlock/baton"
)

type lockJSON struct {
	Name    string      `json:"name"`
	Holders []claimJSON `json:"holders"`
	Waiters []claimJSON `json:"waiters"`
	LastRun *baton.Run  `json:"last_run,omitempty"`
}

type claimJSON struct {
	Mode     string `json:"mode"`
	Permits  int    `json:"permits,omitempty"`
	Limit    int    `json:"limit,omitempty"`
	Host     string `json:"host"`
	PID      int    `json:"pid"`
	Label    string `json:"label"`
	AgeMS    int64  `json:"age_ms"`
	LeftMS   int64  `json:"left_ms,omitempty"`
	Fence    int64  `json:"fence,omitempty"`
	Released bool   `json:"released,omitempty"`
	Revoked  bool   `json:"revoked,omitempty"`
	Foreign  bool   `json:"foreign,omitempty"`
}

func claimsJSON(claims []baton.Claim) []claimJSON {
	out := make([]claimJSON, len(claims))
	for i, c := range claims {
		out[i] = claimJSON{c.Mode, c.Permits, c.Limit, c.Host, c.PID, c.Label,
			c.Age.Milliseconds(), max(c.Left, 0).Milliseconds(), c.Fence, c.Released, c.Revoked, c.Foreign}
	}
	return out
}

func printJSON(out io.Writer, found []lockStatus) error {
	buffered := bufio.NewWriter(out)
	for _, info := range found {
		line, err := json.Marshal(lockJSON{info.Name, claimsJSON(info.Holders), claimsJSON(info.Waiters), info.lastRun})
		if err != nil {
			return cmp.Or(outputExit(buffered.Flush()), err)
		}
		// encoding/json lets some control characters through, such as U+009B.
		for _, r := range string(line) {
			if strconv.IsGraphic(r) {
				_, _ = buffered.WriteRune(r) // the error stays until WriteByte
				continue
			}
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(buffered, `\u%04x`, unit)
			}
		}
		if err := buffered.WriteByte('\n'); err != nil {
			return outputExit(err)
		}
	}
	return outputExit(buffered.Flush())
}
