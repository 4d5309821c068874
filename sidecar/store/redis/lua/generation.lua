-- Returns the epoch and what identifies this Redis's history, which changes at every restart and failover.
-- The second is empty if the ACL forbids INFO. A checkpoint lets replicas notice a rollback to before it.
local is_checkpoint = request[1]

local function info_field(section, name)
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and string.match(text, name .. ':(%x+)') or ''
end

if is_checkpoint then
  bump_serial()
end
return reply({epoch, info_field('server', 'run_id') .. info_field('replication', 'master_replid')})
