package redisstore

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/driver"
)

// diagnose classifies an error from go-redis, and says what to do about it.
func (s *session) diagnose(err error) error { return driver.Unavailable(err) }

// checkServerKind refuses a server that is no primary of the kind that the client expects.
func (s *session) checkServerKind(_ context.Context, _ *node, _ *conn, i info) error {
	if i.text("role") == "slave" {
		return fmt.Errorf("%w: this Redis server is a replica", driver.ErrUnavailable)
	}
	return nil
}

// isRefusal reports whether the server lacks a command, or denies it to this user.
func isRefusal(err error) bool {
	_, replied := errors.AsType[redis.Error](err)
	return replied && (redis.IsPermissionError(err) || strings.Contains(err.Error(), "unknown command"))
}

// isRedirect reports whether a Cluster slot has moved, or is moving.
func isRedirect(err error) bool {
	_, moved := redis.IsMovedError(err)
	_, asked := redis.IsAskError(err)
	return moved || asked || redis.IsTryAgainError(err)
}
