-- One hash a scope. A count holds as long as `at` lies within its window, as in ledger.py.
local WINDOWS, SLOTS = 5, 6
local LEASE_SECONDS = 20

-- Years are counted from 1 March, which puts the leap day last.
local function day_of_month(days_since_1970)
  local day_of_era = (days_since_1970 + 719468) % 146097
  local leap_days = math.floor(day_of_era / 1460) - math.floor(day_of_era / 36524) + math.floor(day_of_era / 146096)
  local year = math.floor((day_of_era - leap_days) / 365)
  local day_of_year = day_of_era - (365 * year + math.floor(year / 4) - math.floor(year / 100))
  local month = math.floor((5 * day_of_year + 2) / 153)
  return day_of_year - math.floor((153 * month + 2) / 5) + 1
end

local milliseconds = second * 1000 + math.floor(micros / 1000)
local midnight = second - second % 86400
local month_start = midnight - (day_of_month(math.floor(second / 86400)) - 1) * 86400
local starts = {second, second - second % 60, second - second % 3600, midnight, month_start}

local function turned(counts, at)
  local current = {}
  for window = 1, WINDOWS do
    current[window] = at >= starts[window] and tonumber(counts[window]) or 0
  end
  return current
end

local function load(key)
  local stored = redis.call('HMGET', key, 'second', 'minute', 'hour', 'day', 'month', 'at', 'born')
  local at = tonumber(stored[6]) or 0
  local tally = turned(stored, at)
  tally.key, tally.at, tally.born = key, at, tonumber(stored[7]) or milliseconds
  return tally
end

local function save(tally)
  redis.call('HSET', tally.key, 'second', whole(tally[1]), 'minute', whole(tally[2]), 'hour', whole(tally[3]),
    'day', whole(tally[4]), 'month', whole(tally[5]), 'at', whole(math.max(tally.at, second)))
  if tally.at < month_start then
    redis.call('HSET', tally.key, 'born', whole(tally.born))
    redis.call('EXPIRE', tally.key, KEEP_SECONDS)
  end
end

-- Appends the tally in the form that redis_counters.py reads.
local function report(tally, rows)
  local last = #rows
  for window = 1, WINDOWS do
    rows[last + window] = tally[window]
  end
  rows[last + SLOTS] = tally[SLOTS] or 0
  rows[last + SLOTS + 1] = tally.born
end

local function hold(slots_key, lease)
  redis.call('ZADD', slots_key, whole(second + LEASE_SECONDS), lease)
  redis.call('EXPIRE', slots_key, 2 * LEASE_SECONDS)
end
