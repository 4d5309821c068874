-- Reads counts. Keys come in pairs: a scope's hash, then its slots.
local rows = {}
for at = 1, #KEYS - 1, 2 do
  local tally = load(KEYS[at])
  tally[SLOTS] = redis.call('ZCOUNT', KEYS[at + 1], '(' .. whole(second), '+inf')
  report(tally, rows)
end
return reply(rows)
