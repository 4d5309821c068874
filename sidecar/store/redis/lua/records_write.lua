-- Removes entries and adds others. One that is already there gets a new serial number, so it is read again.
local KEPT_WRITES = '1000'
local added, removed, random = request[1], request[2], request[3]
local number = format_int(last_number + #added + 1)

-- A full Redis refuses a script only at its first write, and never refuses a removal. So this comes first.
redis.call('ZADD', WRITES, number, random)
redis.call('ZREM', WRITES, random)
if was_edited then
  redis.call('DEL', WRITES) -- Makes every replica read everything again.
end

for _, entry in ipairs(removed) do
  if type(entry) == 'table' then -- A damaged one that is not text comes in hex.
    entry = string.gsub(entry[1], '..', function(pair) return string.char(tonumber(pair, 16)) end)
  end
  redis.call('ZREM', ENTRIES, entry)
end
for index, entry in ipairs(added) do
  redis.call('ZADD', ENTRIES, format_int(last_number + index), entry)
end

redis.call('ZADD', WRITES, number, random .. ':' .. format_int(redis.call('ZCARD', ENTRIES)))
local oldest = redis.call('ZREVRANGE', WRITES, KEPT_WRITES, KEPT_WRITES)[1]
if oldest then
  redis.call('ZREM', WRITES, oldest)
end
return reply(0)
