// Package otelbaton reports a baton client to OpenTelemetry.
//
//	observer, err := otelbaton.New()
//	locks := baton.New(s, baton.WithObserver(observer))
//
// docs/observability.md lists the spans and metrics.
package otelbaton

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/batonlock/baton"
)

const scope = "github.com/batonlock/baton/otelbaton"

// An Option configures [New].
type Option func(*config)

type config struct {
	traces  trace.TracerProvider
	metrics metric.MeterProvider
	label   func(name string) string
}

// WithTracerProvider replaces the global provider.
func WithTracerProvider(p trace.TracerProvider) Option {
	return func(c *config) { c.traces = p }
}

// WithMeterProvider replaces the global provider.
func WithMeterProvider(p metric.MeterProvider) Option {
	return func(c *config) { c.metrics = p }
}

// WithNames adds the attribute baton.name, with the value that label gives for a
// lock's name. By default there is none, since names can be private and each
// value makes a time series: map "stock:42" to "stock".
func WithNames(label func(name string) string) Option {
	return func(c *config) { c.label = label }
}

type observer struct {
	tracer               trace.Tracer
	label                func(string) string
	waitTime, holdTime   metric.Float64Histogram
	busy, lost, renewals metric.Int64Counter
	waits, holds         *activeSet
	pauseClock
}

// New returns an observer for [baton.WithObserver].
func New(opts ...Option) (baton.Observer, error) {
	c := config{traces: otel.GetTracerProvider(), metrics: otel.GetMeterProvider()}
	for _, opt := range opts {
		opt(&c)
	}
	meter := c.metrics.Meter(scope)
	var failures error
	histogram := func(name, description string) metric.Float64Histogram {
		h, err := meter.Float64Histogram(name, metric.WithDescription(description), metric.WithUnit("s"),
			metric.WithExplicitBucketBoundaries(.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 15, 60, 300, 3600))
		failures = errors.Join(failures, err)
		return h
	}
	counter := func(name, unit, description string) metric.Int64Counter {
		n, err := meter.Int64Counter(name, metric.WithDescription(description), metric.WithUnit(unit))
		failures = errors.Join(failures, err)
		return n
	}
	o := &observer{
		tracer:   c.traces.Tracer(scope),
		label:    c.label,
		waitTime: histogram("baton.wait.duration", "Time from asking for a lock to the answer."),
		holdTime: histogram("baton.hold.duration", "Time from a grant to the end of its hold."),
		busy:     counter("baton.busy", "{attempt}", "Attempts that found the lock taken, and gave up."),
		lost:     counter("baton.lost", "{hold}", "Holds that ended before they were unlocked."),
		renewals: counter("baton.renewal.failures", "{request}", "Requests to renew holds that failed."),
	}
	var waitsErr, holdsErr, pauseErr error
	o.waits, waitsErr = activeSetOf(meter, "baton.wait", "{attempt}", "Waits")
	o.holds, holdsErr = activeSetOf(meter, "baton.hold", "{hold}", "Holds")
	o.counter, pauseErr = meter.Float64Counter("baton.pause.time", metric.WithUnit("s"),
		metric.WithDescription("Time in which callers waited for a store that had paused its grants."))
	return o, errors.Join(failures, waitsErr, holdsErr, pauseErr)
}

func (o *observer) RenewalFailed(error) { o.renewals.Add(context.Background(), 1) }

func (o *observer) Waiting(ctx context.Context, name, mode string) baton.Observation {
	a := &attempt{observer: o, ctx: ctx, since: time.Now(), attrs: []attribute.KeyValue{attribute.String("baton.mode", mode)}}
	if o.label != nil {
		a.attrs = append(a.attrs, attribute.String("baton.name", o.label(name)))
	}
	_, a.span = o.tracer.Start(ctx, "baton.wait", trace.WithAttributes(a.attrs...))
	a.set = attribute.NewSet(slices.Clone(a.attrs)...)
	a.leave = o.waits.enter(a.set)
	return a
}

// An attempt has one span at a time: its wait, and then its hold.
type attempt struct {
	*observer
	ctx   context.Context
	attrs []attribute.KeyValue
	set   attribute.Set // of attrs
	span  trace.Span
	leave func() // takes it out of its activeSet
	since time.Time
}

func (a *attempt) Failed(err error) {
	if foundBusy(err) {
		a.busy.Add(a.ctx, 1, metric.WithAttributeSet(a.set))
	}
	a.finish(a.waitTime, err)
}

func (a *attempt) Held(fence int64) (ctx context.Context) {
	a.finish(a.waitTime, nil)
	a.since, a.leave = time.Now(), a.holds.enter(a.set)
	ctx, a.span = a.tracer.Start(a.ctx, "baton.hold", trace.WithAttributes(a.attrs...), trace.WithAttributes(attribute.Int64("baton.fence", fence)))
	return ctx
}

func (a *attempt) Ended(cause error) {
	if errors.Is(cause, baton.ErrLost) {
		a.lost.Add(a.ctx, 1, metric.WithAttributeSet(a.set))
	}
	a.finish(a.holdTime, cause)
}

// finish keeps the error's text out of the span, since that can name a holder.
func (a *attempt) finish(duration metric.Float64Histogram, err error) {
	a.leave()
	word, fault := outcome(err)
	result := []attribute.KeyValue{attribute.String("baton.outcome", word)}
	if fault {
		result = append(result, attribute.String("error.type", word))
		a.span.SetStatus(codes.Error, word)
	}
	duration.Record(a.ctx, time.Since(a.since).Seconds(), metric.WithAttributeSet(a.set), metric.WithAttributes(result...))
	a.span.SetAttributes(result...)
	a.span.End()
}

// foundBusy leaves out a wait that was called off, or every shutdown would look like contention.
func foundBusy(err error) bool {
	return errors.Is(err, baton.ErrBusy) && !errors.Is(err, context.Canceled)
}

func outcome(err error) (word string, fault bool) {
	switch {
	case err == nil:
		return "ok", false
	case foundBusy(err):
		return "busy", false
	case errors.Is(err, baton.ErrLost):
		return "lost", true
	case errors.Is(err, baton.ErrUnavailable):
		return "unavailable", true
	case errors.Is(err, baton.ErrUnsafe):
		return "unsafe", true
	case errors.Is(err, baton.ErrClosed):
		return "closed", false
	case errors.Is(err, context.Canceled):
		return "cancelled", false
	}
	return "error", true
}
