//go:build unix

package main

import (
	"errors"
	"strconv"
)

// A decimal is a flag's value. Unlike pflag's integers, it does not read 010 as octal.
type decimal[T int | int64] struct{ value *T }

func (d decimal[T]) Set(text string) error {
	n, err := strconv.ParseInt(text, 10, 64)
	if *d.value = T(n); err != nil || int64(*d.value) != n {
		return errors.New("want a whole number")
	}
	return nil
}

func (d decimal[T]) String() string { return strconv.FormatInt(int64(*d.value), 10) }

func (decimal[T]) Type() string { return "int" }
