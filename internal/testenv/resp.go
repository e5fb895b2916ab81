package testenv

import (
	"bufio"
	"bytes"
	"io"
	"strconv"
	"strings"
)

// readValue appends one whole RESP2 or RESP3 value to frame.
func readValue(r *bufio.Reader, frame []byte) ([]byte, error) {
	line, err := r.ReadBytes('\n')
	if err != nil {
		return nil, err
	}
	frame = append(frame, line...)
	n, _ := strconv.Atoi(string(bytes.TrimSpace(line[1:])))
	children := 0
	switch line[0] {
	case '$', '=', '!':
		if n >= 0 {
			frame = append(frame, make([]byte, n+2)...)
			_, err = io.ReadFull(r, frame[len(frame)-n-2:])
		}
	case '*', '>', '~':
		children = n
	case '%':
		children = 2 * n
	case '|':
		children = 2*n + 1
	}
	for ; children > 0 && err == nil; children-- {
		frame, err = readValue(r, frame)
	}
	return frame, err
}

// readFrame returns the next RESP value or, in any other protocol, the bytes that have arrived.
func readFrame(r *bufio.Reader, resp bool) ([]byte, error) {
	if resp {
		return readValue(r, nil)
	}
	frame := make([]byte, r.Buffered())
	_, err := io.ReadFull(r, frame)
	return frame, err
}

// firstWord returns the first element of a RESP array or push in lower case: a command's name or a message's kind.
func firstWord(frame []byte) string {
	lines := bytes.SplitN(frame, []byte("\r\n"), 4)
	if len(lines) < 4 || (frame[0] != '*' && frame[0] != '>') {
		return ""
	}
	return strings.ToLower(string(lines[2]))
}

func isSubscribe(word string) bool {
	return word == "subscribe" || word == "ssubscribe" || word == "psubscribe"
}

func changesSubscription(word string) bool {
	return isSubscribe(word) || word == "unsubscribe" || word == "sunsubscribe" || word == "punsubscribe"
}

func isMessage(word string) bool {
	return word == "message" || word == "smessage" || word == "pmessage"
}
