-- KEYS: a stream and its watermark, for each queue. Changes nothing.
-- Answers for each {lease in milliseconds, whether an entry is idle past it}, or nil if it is missing.
local answers = {}
for i = 1, #KEYS, 2 do
  local lease = tonumber(mark_field(KEYS[i + 1], 'lease_ms'))
  local group = lease and find_group(KEYS[i])
  answers[#answers + 1] = group and {
    lease, group.pending > 0 and #redis.call('XPENDING', KEYS[i], GROUP, 'IDLE', lease, '-', '+', 1) > 0,
  } or false
end
return answers
