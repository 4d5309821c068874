-- After a fault: raises each count to what a replica last saw, and adds what it admitted alone.
local rows = {}
for number, known in ipairs(request) do
  local born, at = known[1], known[2]
  local seen, alone = turned(known[3], at), turned(known[4], at)
  local tally = load(KEYS[number])

  if born == tally.born then
    for window = 1, WINDOWS do
      tally[window] = math.max(tally[window], seen[window])
    end
  else
    -- The hash was lost, so what it holds now came on top of what was seen. Every replica saw some
    -- of the same past: `restored` remembers the most that any has put back, so it is added once.
    local earlier = cjson.decode(redis.call('HGET', tally.key, 'restored') or '[0,[]]')
    local restored = turned(earlier[2], earlier[1])
    for window = 1, WINDOWS do
      tally[window] = tally[window] + math.max(seen[window] - restored[window], 0)
      restored[window] = math.max(seen[window], restored[window])
    end
    redis.call('HSET', tally.key, 'restored', cjson.encode({second, restored}))
  end

  for window = 1, WINDOWS do
    tally[window] = tally[window] + alone[window]
  end
  save(tally)
  report(tally, rows)
end
return reply(rows)
