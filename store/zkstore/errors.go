package zkstore

import (
	"errors"
	"fmt"

	"github.com/go-zookeeper/zk"

	"github.com/batonlock/baton/driver"
)

// maxRaces bounds how often an operation starts again because nodes changed under it.
const maxRaces = 32

// errRaced has an operation start again.
var errRaced = errors.New("the lock's nodes keep changing")

func raced(err error) bool {
	return errors.Is(err, errRaced) || errors.Is(err, zk.ErrNoNode) || errors.Is(err, zk.ErrBadVersion) || errors.Is(err, zk.ErrNodeExists)
}

func retryRaces[T any](try func() (T, error)) (result T, err error) {
	for range maxRaces {
		if result, err = try(); !raced(err) {
			break
		}
	}
	return result, err
}

// A refusal is an error that asking again cannot cure.
type refusal struct{ error }

func (s *Store) classify(err error) error {
	if r, ok := errors.AsType[refusal](err); ok {
		return r.error
	}
	switch {
	case err == nil, errors.Is(err, driver.ErrLost), errors.Is(err, driver.ErrNotHeld):
		return err
	case errors.Is(err, zk.ErrNoAuth), errors.Is(err, zk.ErrAuthFailed), errors.Is(err, zk.ErrInvalidACL):
		return fmt.Errorf("ZooKeeper denies access under %s; check the user and password: %w", s.root, err)
	case errors.Is(err, zk.ErrNoChildrenForEphemerals):
		return fmt.Errorf("another program's ephemeral node is in the way under %s: %w", s.root, err)
	}
	return driver.Unavailable(err)
}

func unlessGone(err error) error {
	if errors.Is(err, zk.ErrNoNode) {
		return nil
	}
	return err
}

var errGone = fmt.Errorf("%w: its node is gone from ZooKeeper", driver.ErrLost)
