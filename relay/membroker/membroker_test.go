package membroker_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/pasttense-go/pasttense/relay"
	"github.com/pasttense-go/pasttense/relay/membroker"
	"github.com/pasttense-go/pasttense/relay/relaytest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	relaytest.TestBroker(t, func(*testing.T) relay.Broker { return membroker.New() })
}
