-- Reads the counts of the scopes that `request` names. The keys of their slots follow the first.
local tallies, rows = load(request), {}
for number, name in ipairs(request) do
  tallies[name][SLOTS] = redis.call('ZCOUNT', KEYS[number + 1], '(' .. whole(second), '+inf')
  report(tallies[name], rows)
end
return reply(rows)
