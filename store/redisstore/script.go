package redisstore

import (
	"crypto/sha1"
	"embed"
	"encoding/hex"
	"regexp"
	"sync"
)

//go:embed lua
var luaFiles embed.FS

// A script is ready to send, as the arguments of EVAL or EVALSHA.
type script struct{ source, sha any }

var (
	mainScript      = compile(`return require('main')`)
	redissonScript  = compile(`return require('batch')(require('redisson'), {})`)
	saveStateScript = compile(`return require('save_state')`)
)

func compile(source string) func() *script {
	return sync.OnceValue(func() *script {
		source := link(source)
		sum := sha1.Sum([]byte(source))
		return &script{source, hex.EncodeToString(sum[:])}
	})
}

// link puts each file of lua/ in place of its require('name', arguments...), which Redis
// lacks. A file becomes a function, so it shares only what it is given and what it returns,
// and costs nothing until it is reached.
func link(source string) string {
	require := regexp.MustCompile(`require\('(\w+)',?`)
	return require.ReplaceAllStringFunc(source, func(call string) string {
		text, err := luaFiles.ReadFile("lua/" + require.FindStringSubmatch(call)[1] + ".lua")
		if err != nil {
			panic(err) // the files are embedded
		}
		return "(function(...)\n" + link(string(text)) + "end)("
	})
}
