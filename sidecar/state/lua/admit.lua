-- Frees slots, then decides a batch of charges in order, each over all of its scopes at once.
-- Returns the counts from before the charges, from which the replica works out the same verdicts.
local releases, scopes, charges = request[1], request[2], request[3]

for _, release in ipairs(releases) do
  redis.call('ZREM', KEYS[release[1]], release[2])
end

local tallies, rows = {}, {}
for number, scope in ipairs(scopes) do
  local tally = load(KEYS[scope[1]])
  tally.limits = scope[2]
  if tally.limits[SLOTS] > 0 then
    tally.slots_key = KEYS[scope[1] + 1]
    redis.call('ZREMRANGEBYSCORE', tally.slots_key, '-inf', whole(second))
    tally[SLOTS] = redis.call('ZCARD', tally.slots_key)
  end
  tallies[number] = tally
  report(tally, rows)
end

-- A charge is {lease, scope, cost, scope, cost, ...}.
local function fits(charge)
  for at = 2, #charge, 2 do
    local tally = tallies[charge[at]]
    local limits = tally.limits
    for window = 1, WINDOWS do
      if limits[window] > 0 and tally[window] + charge[at + 1] > limits[window] then
        return false
      end
    end
    if tally.slots_key and tally[SLOTS] >= limits[SLOTS] then
      return false
    end
  end
  return true
end

for _, charge in ipairs(charges) do
  if fits(charge) then
    for at = 2, #charge, 2 do
      local tally = tallies[charge[at]]
      for window = 1, WINDOWS do
        tally[window] = tally[window] + charge[at + 1]
      end
      if tally.slots_key then
        tally[SLOTS] = tally[SLOTS] + 1
        hold(tally.slots_key, charge[1])
      end
      tally.changed = true
    end
  end
end

for _, tally in ipairs(tallies) do
  if tally.changed then
    save(tally)
  end
end
return reply(rows)
