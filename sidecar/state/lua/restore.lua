-- After a fault: raises each count to what a replica last saw, and adds what it admitted alone.
local RECEIPT, RECEIPT_SECONDS = KEYS[#KEYS - 1], 86400
local may_be_behind, scopes = request[1], request[2]

-- Every replica saw some of the same past. `restored` is how much of it the hash holds, and `born` is
-- when it began to count on top of that. So each part of the past is put back once, in any order.
local function restore(tally, born, seen, alone)
  local is_newer = tally.born > born
  local restored = tally
  if is_newer then
    local earlier = cjson.decode(redis.call('HGET', tally.key, 'restored') or '[0,[]]')
    restored = turned(earlier[2], earlier[1])
  end

  local past = {}
  for window = 1, WINDOWS do
    past[window] = math.max(seen[window], restored[window])
    tally[window] = tally[window] + past[window] - restored[window] + alone[window]
  end
  if is_newer or may_be_behind then
    tally.born = is_newer and tally.born or math.max(milliseconds, born + 1)
    redis.call('HSET', tally.key, 'born', whole(tally.born), 'restored', cjson.encode({second, past}))
  end
  save(tally)
end

-- A replica that got no answer sends the same call again.
local is_new = redis.call('SET', RECEIPT, '', 'NX', 'EX', RECEIPT_SECONDS)

local rows = {}
for number, known in ipairs(scopes) do
  local tally = load(KEYS[number])
  if is_new then
    restore(tally, known[1], turned(known[3], known[2]), turned(known[4], known[2]))
  end
  report(tally, rows)
end
note_write()
return reply(rows)
