-- Answers {undelivered, pending, {name, pending, idle} for each worker, the last id delivered}.
-- Changes nothing.
local MOST_WORKERS, MOST_READ = 1000, 100
local stream = KEYS[1]
local group = find_group(stream)
if not group then return { 0, 0, {}, '0-0' } end

-- Redis's own `lag` is nil or wrong once entries have been deleted. The length also counts those
-- that are acknowledged but not yet freed, so the exact number is found if there are only a few.
local undelivered = redis.call('XLEN', stream) - group.pending
if undelivered > 0 and undelivered <= MOST_READ then
  undelivered = #redis.call('XRANGE', stream, '(' .. group['last-delivered-id'], '+', 'COUNT', MOST_READ)
end

local workers = {}
for _, row in ipairs(redis.call('XINFO', 'CONSUMERS', stream, GROUP)) do
  local consumer = by_name(row)
  local is_ours = is_marker(consumer.name) or consumer.name == RECLAIMER
  if not is_ours and #workers < MOST_WORKERS then
    workers[#workers + 1] = { consumer.name, consumer.pending, consumer.idle }
  end
end
return { math.max(undelivered, 0), group.pending, workers, group['last-delivered-id'] }
