-- The start of every script. The last key is the epoch; ARGV[1] is {deadline, epoch, clock, request}.
local DONE, LATE, LOST = 0, 1, 2
local KEEP_SECONDS = 35 * 86400 -- Outlasts any month.
local EPOCH = KEYS[#KEYS]

local call = cjson.decode(ARGV[1])
local deadline, known_epoch, injected_clock, request = call[1], call[2], call[3], call[4]

local second, micros
if injected_clock > 0 then
  second = math.floor(injected_clock)
  micros = math.floor((injected_clock - second) * 1e6)
else
  local time = redis.call('TIME')
  second, micros = tonumber(time[1]), tonumber(time[2])
end

local function reply(result)
  return {DONE, second, micros, result}
end

-- Redis formats a Lua number as a float, which is slow and may round.
local function whole(number)
  return string.format('%d', number)
end

if second + micros / 1e6 > deadline then
  return {LATE, second, micros, 0}
end
if known_epoch ~= '' and redis.call('GET', EPOCH) ~= known_epoch then
  return {LOST, second, micros, 0}
end
