//go:build unix

package main

import (
	"strings"
	"testing"
)

func TestTableAlignsWideTextAndLetsALongCellStickOut(t *testing.T) {
	long := strings.Repeat("x", maxColumnWidth+1)
	var rows table
	for _, name := range []string{"abc", "在庫", "e\u0301", long} {
		rows.add(name, "held")
	}
	var got strings.Builder
	want := "abc   held\n在庫  held\ne\u0301     held\n" + long + "  held\n"
	if err := rows.print(&got); err != nil || got.String() != want {
		t.Errorf("printed %q with error %v, want %q", &got, err, want)
	}
}

func TestShortenCountsWideCharactersTwice(t *testing.T) {
	if got, want := shorten("一二三四五六七八九十", 11), "一二...九十"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
