package otelbaton_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/faulty"
	"github.com/batonlock/baton/otelbaton"
	"github.com/batonlock/baton/store/memstore"
)

func encode(attrs ...attribute.KeyValue) string {
	set := attribute.NewSet(attrs...)
	return strings.ReplaceAll(set.Encoded(attribute.DefaultEncoder()), "baton.", "")
}

// record holds a lock for 2 s while one rival waits 1 s in vain and another is cancelled, and then loses one.
// It returns a line for each span and each data point.
func record(t *testing.T, opts ...otelbaton.Option) (lines []string) {
	synctest.Test(t, func(t *testing.T) {
		spans, reader := tracetest.NewSpanRecorder(), sdkmetric.NewManualReader()
		traces := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
		observer, err := otelbaton.New(append(opts, otelbaton.WithTracerProvider(traces),
			otelbaton.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))...)
		if err != nil {
			t.Fatal(err)
		}
		link := faulty.Wrap(memstore.New())
		locks := baton.New(link, baton.WithObserver(observer))
		defer locks.Close()

		_ = locks.Do(t.Context(), "stock:42", func(ctx context.Context, _ *baton.Hold) error {
			_, work := traces.Tracer("app").Start(ctx, "work")
			defer work.End()
			time.Sleep(time.Second)
			calledOff, cancel := context.WithCancel(t.Context())
			time.AfterFunc(time.Second/2, cancel)
			go func() { _, _ = locks.Lock(calledOff, "stock:42") }()
			_, err := locks.Lock(t.Context(), "stock:42", baton.Wait(time.Second))
			return err
		})
		_ = locks.Do(t.Context(), "stock:42", func(ctx context.Context, _ *baton.Hold) error {
			link.Set(faulty.Refuse)
			<-ctx.Done()
			return nil
		}, baton.Shared())
		synctest.Wait()

		ended := spans.Ended()
		for _, s := range ended {
			parent := "none"
			if i := slices.IndexFunc(ended, func(p sdktrace.ReadOnlySpan) bool { return p.SpanContext().SpanID() == s.Parent().SpanID() }); i >= 0 {
				parent = ended[i].Name()
			}
			lines = append(lines, fmt.Sprint(s.Name(), " ", s.EndTime().Sub(s.StartTime()), " in ", parent, " ", s.Status(), " ", encode(s.Attributes()...)))
		}
		var collected metricdata.ResourceMetrics
		if err := reader.Collect(t.Context(), &collected); err != nil {
			t.Fatal(err)
		}
		for _, m := range collected.ScopeMetrics[0].Metrics {
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					lines = append(lines, fmt.Sprint(m.Name, " ", p.Value, " ", encode(p.Attributes.ToSlice()...)))
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					lines = append(lines, fmt.Sprint(m.Name, " ", p.Sum, " ", encode(p.Attributes.ToSlice()...)))
				}
			}
		}
	})
	return lines
}

func TestSpansAndMetrics(t *testing.T) {
	lines := record(t)
	for _, want := range []string{
		"baton.wait 0s in none {Unset } mode=exclusive,outcome=ok",
		"baton.wait 1s in none {Unset } mode=exclusive,outcome=busy",
		"baton.wait 500ms in none {Unset } mode=exclusive,outcome=cancelled",
		"baton.hold 2s in none {Unset } fence=1,mode=exclusive,outcome=ok",
		"work 2s in baton.hold {Unset } ",
		"baton.hold 14.83s in none {Error lost} fence=4,mode=shared,outcome=lost,error.type=lost",
		"baton.wait.duration 1 mode=exclusive,outcome=busy",
		"baton.hold.duration 2 mode=exclusive,outcome=ok",
		"baton.busy 1 mode=exclusive",
		"baton.lost 1 mode=shared",
		"baton.renewal.failures 14 ",
	} {
		if !slices.Contains(lines, want) {
			t.Errorf("%q is not among:\n%s", want, strings.Join(lines, "\n"))
		}
	}
	if all := strings.Join(lines, "\n"); strings.Contains(all, "stock") {
		t.Errorf("a name shows by default:\n%s", all)
	}
}

func TestNamesOnRequest(t *testing.T) {
	lines := record(t, otelbaton.WithNames(func(name string) string { return strings.Split(name, ":")[0] }))
	if want := "baton.busy 1 mode=exclusive,name=stock"; !slices.Contains(lines, want) {
		t.Errorf("%q is not among:\n%s", want, strings.Join(lines, "\n"))
	}
}
