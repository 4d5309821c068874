-- wrk script: sends tools/call as each user to each target in turn, and checks every reply.
-- Its arguments are the number of users, the number of targets, and the path with %d for the target.
local body = '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","arguments":{"text":"hello"}}}'
local requests, sent, threads = {}, 0, {}
wrong = 0

function setup(thread)
  threads[#threads + 1] = thread
end

function init(args)
  local users, targets, path = tonumber(args[1]), tonumber(args[2]), args[3]
  for user = 0, users - 1 do
    requests[user] = wrk.format('POST', path:format(user % targets), {
      ['Accept'] = 'application/json, text/event-stream',
      ['Authorization'] = 'Bearer key-of-user-' .. user,
      ['Content-Type'] = 'application/json',
      ['MCP-Protocol-Version'] = '2025-06-18',
    }, body)
  end
end

function request()
  sent = sent + 1
  return requests[sent % (#requests + 1)]
end

function response(status, _, reply)
  if status ~= 200 or not reply:find('"text":"hello"', 1, true) or reply:find('"isError":true', 1, true) then
    wrong = wrong + 1
  end
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.timeout + threads[1]:get('wrong')
  io.write(('RESULT %d %d %d\n'):format(summary.requests, failed, latency:percentile(50)))
end
