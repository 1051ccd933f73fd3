-- The check that opens the enqueuer's scripts. ARGV[1] is the epoch that Postgres holds.
-- If it fails, the script answers {cause, the watermark's epoch} and changes nothing.
local stream, mark, epoch = KEYS[1], KEYS[2], ARGV[1]

local function seq_of(id)
  return tonumber(string.match(id, '%d+$'))
end

-- Plain concatenation would round to 14 digits.
local function id_of(seq)
  return string.format('%s-%.0f', epoch, seq)
end

local function check()
  if not is('hash', mark) or not is('stream', stream) then return 'missing' end
  local marked = by_name(redis.call('HGETALL', mark))
  if marked.epoch ~= epoch or not marked.seq then return 'other_epoch' end
  local info = by_name(redis.call('XINFO', 'STREAM', stream))
  if info['last-generated-id'] ~= epoch .. '-' .. marked.seq then return 'foreign_entry' end
  if info.length ~= tonumber(marked.length) then return 'trimmed' end

  local group = find_group(stream)
  if not group then return 'group_changed' end
  local last, delivered = tonumber(marked.seq), seq_of(group['last-delivered-id'])
  local read_to = group['last-delivered-id']
  if delivered > last or (read_to ~= '0-0' and read_to ~= id_of(delivered)) then return 'group_changed' end
  local consumers, ours = redis.call('XINFO', 'CONSUMERS', stream, GROUP), false
  for i, row in ipairs(consumers) do
    consumers[i] = by_name(row)
    ours = ours or consumers[i].name == marker(epoch)
  end
  if not ours then return 'group_changed' end

  -- Every entry before this one has been delivered and acknowledged.
  local oldest = redis.call('XPENDING', stream, GROUP, '-', '+', 1)[1]
  local unfinished = oldest and seq_of(oldest[1]) or delivered + 1
  return nil, {
    last = last, delivered = delivered, unfinished = unfinished,
    first = info['first-entry'], lease = marked.lease_ms, consumers = consumers,
  }
end

local cause, state = check()
if cause then return { cause, mark_field(mark, 'epoch') } end

