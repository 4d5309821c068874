-- Every scope is a field of one hash, so a batch takes one read and one write however many it touches.
-- A count holds as long as `at` lies within its window, as in ledger.py.
local COUNTS = KEYS[1]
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
    current[window] = at >= starts[window] and counts[window] or 0
  end
  return current
end

-- Lua can pass only some thousands of arguments at once.
local function in_slices(command, arguments)
  local answers = {}
  for first = 1, #arguments, 1000 do
    local answer = redis.call(command, COUNTS, unpack(arguments, first, math.min(first + 999, #arguments)))
    for _, value in ipairs(command == 'HMGET' and answer or {}) do
      answers[#answers + 1] = value
    end
  end
  return answers
end

local purged_in

-- The tally of each of these scopes, by name.
local function load(names)
  names[#names + 1] = 'month'
  local stored = in_slices('HMGET', names)
  purged_in, names[#names] = tonumber(stored[#names]) or 0, nil
  local tallies = {}
  for number, name in ipairs(names) do
    local row = stored[number] and cjson.decode(stored[number]) or {0, 0, 0, 0, 0, 0, milliseconds}
    local tally = turned(row, row[6])
    tally.at, tally.born = math.max(row[6], second), row[7]
    tallies[name] = tally
  end
  return tallies
end

local function save(tallies)
  local fields = {}
  for name, tally in pairs(tallies) do
    fields[#fields + 1] = name
    fields[#fields + 1] = string.format('[%d,%d,%d,%d,%d,%d,%d]',
      tally[1], tally[2], tally[3], tally[4], tally[5], tally.at, tally.born)
  end
  if #fields == 0 then
    return
  end
  if purged_in < month_start then -- Every window turns with the month, so nothing older still counts.
    redis.call('UNLINK', COUNTS)
    redis.call('HSET', COUNTS, 'month', whole(month_start))
    redis.call('EXPIRE', COUNTS, KEEP_SECONDS)
  end
  in_slices('HSET', fields)
  note_write()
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
