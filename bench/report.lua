-- Appended to each script. Prints the result as one line of JSON.
local threads = {}

function setup(thread)
  threads[#threads + 1] = thread
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"sent": %d, "answered": %d, "refused": %d, "failed": %d, "seconds": %f, "p99": %f}',
    threads[1]:get("sent"), summary.requests, errors.status,
    errors.connect + errors.read + errors.write + errors.timeout,
    summary.duration / 1e6, latency:percentile(99) / 1e6))
end
