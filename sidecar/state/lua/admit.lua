-- Frees slots, then decides a batch of charges in order, each over all of its scopes at once.
-- Returns the counts from before the charges, from which the replica works out the same verdicts.
local releases, scopes, charges = request[1], request[2], request[3]

for _, release in ipairs(releases) do
  redis.call('ZREM', KEYS[release[1]], release[2])
end

-- Across a reload, one batch may name a scope twice, with different limits over the same counts.
local tallies, rows = {}, {}
for _, scope in ipairs(scopes) do
  local key = KEYS[scope[1]]
  local tally = tallies[key] or load(key)
  tallies[key], scope.tally, scope.limits = tally, tally, scope[2]
  if scope.limits[SLOTS] > 0 then
    scope.slots_key = KEYS[scope[1] + 1]
    redis.call('ZREMRANGEBYSCORE', scope.slots_key, '-inf', whole(second))
    tally[SLOTS] = redis.call('ZCARD', scope.slots_key)
  end
  report(tally, rows)
end

-- A charge is {lease, scope, cost, scope, cost, ...}.
local function fits(charge)
  for at = 2, #charge, 2 do
    local scope = scopes[charge[at]]
    local tally, limits = scope.tally, scope.limits
    for window = 1, WINDOWS do
      if limits[window] > 0 and tally[window] + charge[at + 1] > limits[window] then
        return false
      end
    end
    if scope.slots_key and tally[SLOTS] >= limits[SLOTS] then
      return false
    end
  end
  return true
end

local changed = {}
for _, charge in ipairs(charges) do
  if fits(charge) then
    for at = 2, #charge, 2 do
      local scope = scopes[charge[at]]
      local tally = scope.tally
      for window = 1, WINDOWS do
        tally[window] = tally[window] + charge[at + 1]
      end
      if scope.slots_key then
        tally[SLOTS] = tally[SLOTS] + 1
        hold(scope.slots_key, charge[1])
      end
      changed[tally.key] = tally
    end
  end
end

for _, tally in pairs(changed) do
  save(tally)
end
if next(changed) then
  note_write()
end
return reply(rows)
