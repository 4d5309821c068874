-- Frees slots, then decides a batch of charges in order, each over all of its scopes at once.
-- Returns the counts from before the charges, from which the replica works out the same verdicts.
local releases, names, bounds, charges = request[1], request[2], request[3], request[4]

for _, release in ipairs(releases) do
  redis.call('ZREM', KEYS[release[1]], release[2])
end

-- A scope's bounds are {the number of its slots' key or 0, measure, limit, measure, limit, ...}.
-- Across a reload, one batch may name a scope twice, with different bounds over the same counts.
local tallies, rows = load(names), {}
for scope, name in ipairs(names) do
  local slots_key = KEYS[bounds[scope][1]]
  if slots_key then
    redis.call('ZREMRANGEBYSCORE', slots_key, '-inf', whole(second))
    tallies[name][SLOTS] = redis.call('ZCARD', slots_key)
  end
  report(tallies[name], rows)
end

-- A charge is {lease, scope, cost, scope, cost, ...}.
local function fits(charge)
  for at = 2, #charge, 2 do
    local tally, own = tallies[names[charge[at]]], bounds[charge[at]]
    for bound = 2, #own, 2 do
      local measure = own[bound]
      if tally[measure] + (measure == SLOTS and 1 or charge[at + 1]) > own[bound + 1] then
        return false
      end
    end
  end
  return true
end

local changed = {}
for _, charge in ipairs(charges) do
  if fits(charge) then
    for at = 2, #charge, 2 do
      local name, cost, slots_key = names[charge[at]], charge[at + 1], KEYS[bounds[charge[at]][1]]
      local tally = tallies[name]
      for window = 1, WINDOWS do
        tally[window] = tally[window] + cost
      end
      if slots_key then
        tally[SLOTS] = tally[SLOTS] + 1
        hold(slots_key, charge[1])
      end
      changed[name] = tally
    end
  end
end
save(changed)
return reply(rows)
