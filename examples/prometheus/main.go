// Prometheus serves baton's metrics. It keeps one lock stuck, with three callers waiting for it.
//
//	go run . &
//	curl -s localhost:9464/metrics | grep -E '^baton_.*(active|oldest)'
package main

import (
	"context"
	"flag"
	"log"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/otelbaton"
	"github.com/batonlock/baton/store/memstore"
)

// newClient returns a client whose metrics are in Prometheus's default registry.
func newClient(s driver.Store) (*baton.Client, error) {
	exporter, err := prometheus.New()
	if err != nil {
		return nil, err
	}
	observer, err := otelbaton.New(
		otelbaton.WithMeterProvider(metric.NewMeterProvider(metric.WithReader(exporter))),
		otelbaton.WithNames(func(name string) string {
			group, _, _ := strings.Cut(name, ":") // one time series for all of "stock:..."
			return group
		}))
	if err != nil {
		return nil, err
	}
	return baton.New(s, baton.WithObserver(observer)), nil
}

func getStuck(ctx context.Context, locks *baton.Client) {
	for range 4 {
		go func() {
			log.Print(locks.Do(ctx, "stock:42", func(ctx context.Context, _ *baton.Hold) error {
				<-ctx.Done()
				return context.Cause(ctx)
			}))
		}()
	}
}

func main() {
	addr := flag.String("listen", "localhost:9464", "the `address` to serve /metrics on")
	flag.Parse()
	locks, err := newClient(memstore.New())
	if err != nil {
		log.Fatal(err)
	}
	getStuck(context.Background(), locks)
	http.Handle("GET /metrics", promhttp.Handler())
	log.Fatal(http.ListenAndServe(*addr, nil))
}
