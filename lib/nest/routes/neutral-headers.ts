/**
 * Headers that say how a request travelled, and not what it asks for. The names are exact: a
 * prefix would also match a header that carries a tenant, as `baggage` and `x-forwarded-host` can.
 */
export const NEUTRAL_HEADERS: ReadonlySet<string> = new Set(
  [
    // The connection, and what the server does after the handler.
    ':method :path connection keep-alive te priority content-length accept-encoding',
    'cache-control pragma if-none-match if-modified-since',
    // Browsers and tools.
    'user-agent referer dnt sec-gpc upgrade-insecure-requests purpose sec-purpose postman-token',
    'sec-fetch-dest sec-fetch-mode sec-fetch-site sec-fetch-user sec-fetch-storage-access',
    'sec-ch-ua sec-ch-ua-mobile sec-ch-ua-platform',
    // Proxies.
    'via cdn-loop x-forwarded-for x-original-forwarded-for x-real-ip x-client-ip true-client-ip',
    'cf-connecting-ip fastly-client-ip fly-client-ip x-azure-clientip x-azure-socketip',
    'x-envoy-external-address x-envoy-attempt-count x-envoy-expected-rq-timeout-ms',
    'x-request-start x-queue-start',
    // Request ids.
    'x-request-id request-id x-correlation-id correlation-id x-amz-cf-id cf-ray fly-request-id',
    'x-azure-ref x-arr-log-id x-varnish x-vercel-id',
    // Traces.
    'traceparent tracestate x-amzn-trace-id x-cloud-trace-context uber-trace-id sentry-trace',
    'b3 x-b3-traceid x-b3-spanid x-b3-parentspanid x-b3-sampled x-b3-flags newrelic',
    'x-datadog-trace-id x-datadog-parent-id x-datadog-sampling-priority x-datadog-origin',
    'x-datadog-tags elastic-apm-traceparent',
  ].flatMap((names) => names.split(' ')),
);
